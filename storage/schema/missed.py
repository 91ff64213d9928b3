"""The table of what lookups asked for and did not find."""

import sqlalchemy as sa

from tunesmith.storage.columns import Double, Moment, Text
from tunesmith.storage.schema.base import OPTIONAL_JSON, created_column, id_column, metadata

# What a script was tuned for is here too, with a count of 0, so that `--stale` can tune it again.
misses = sa.Table(
    "misses",
    metadata,
    id_column(),
    created_column(),
    sa.Column("key", Text, nullable=False),  # a graph's; or a kernel's, with its sizes
    sa.Column("target_key", Text, sa.ForeignKey("targets.key"), nullable=False),
    sa.Column("kind", Text, nullable=False),  # "graph" or "kernel"
    sa.Column("label", Text, nullable=False),
    sa.Column("workload", Text, nullable=False),
    sa.Column("sizes", sa.JSON, nullable=False),  # a list of points; empty for a static graph
    sa.Column("weight", Double, nullable=False),  # the bytes that one call reads and writes
    sa.Column("count", sa.BigInteger, nullable=False),
    sa.Column("last_seen", Moment, nullable=False),
    sa.Column("state", Text, nullable=False),  # "pending", "tuned", or "waiting" for a capture
    sa.Column("note", Text),
    sa.Column("definition", OPTIONAL_JSON),  # last, so that SQLite reads the others without it
    sa.Index("misses_by_key", "key", "target_key", unique=True),
    sa.Index("misses_by_state", "state"),
    info={"since": "0004"},
)
