"""The tables that `tunesmith bench` writes."""

import sqlalchemy as sa

from tunesmith.storage.columns import Double, Text
from tunesmith.storage.forms import Formed, having, listed, optional, positive
from tunesmith.storage.schema.base import created_column, id_column, metadata

# One run of one suite.
benchmarks = sa.Table(
    "benchmarks",
    metadata,
    id_column(),
    created_column(),
    sa.Column("suite", Text, nullable=False),
    sa.Column("label", Text),
    sa.Column("git_commit", Text),
    sa.Column("ending", Text),  # null while it runs, and after a kill
    sa.Column("seconds", Double),
    info={"since": "0005"},
)

# One provider on one case.
measurements = sa.Table(
    "measurements",
    metadata,
    id_column(),
    sa.Column("benchmark_id", sa.BigInteger, sa.ForeignKey("benchmarks.id"), nullable=False),
    sa.Column("target_key", Text, sa.ForeignKey("targets.key"), nullable=False),
    sa.Column("case_name", Text, nullable=False),
    sa.Column("parameters", Formed(having(), required=True), nullable=False),
    sa.Column("direction", Text, nullable=False),  # "forward", or "backward" for both passes
    sa.Column("provider", Text, nullable=False),
    sa.Column("status", Text, nullable=False),
    sa.Column("reason", Text),  # why it failed, or a remark on one that is "ok"
    sa.Column("seconds", Double),
    sa.Column("low_seconds", Double),  # of its 95% confidence interval
    sa.Column("high_seconds", Double),
    sa.Column("samples", Formed(listed(positive))),  # seconds, one for each pass over the suite
    sa.Column(
        "yardsticks", Formed(listed(optional(positive)))
    ),  # what a fixed program took beside each of those
    sa.Column("bytes", Double),
    sa.Column("flops", Double),
    sa.Column("floor_seconds", Double),  # the roofline's
    sa.Column("peak_bytes", sa.BigInteger),
    sa.Column("compile_seconds", Double),
    sa.Column("conditions", Formed(having())),
    sa.Index("measurements_by_benchmark", "benchmark_id"),
    info={"since": "0005"},
)
