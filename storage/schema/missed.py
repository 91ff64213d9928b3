"""The table of what lookups asked for and did not find."""

import sqlalchemy as sa

from tunesmith.storage.columns import Moment, Text
from tunesmith.storage.schema.base import OPTIONAL_JSON, created_column, id_column, metadata

misses = sa.Table(
    "misses",
    metadata,
    id_column(),
    created_column(),
    sa.Column("key", Text, nullable=False),
    sa.Column("target_key", Text, sa.ForeignKey("targets.key"), nullable=False),
    sa.Column("graph_key", Text, nullable=False),  # of the plan that was asked for
    sa.Column("kind", Text, nullable=False),  # "graph" or "kernel"
    sa.Column("label", Text, nullable=False),
    sa.Column("workload", Text, nullable=False),
    sa.Column("definition", OPTIONAL_JSON),
    sa.Column("count", sa.BigInteger, nullable=False),
    sa.Column("last_seen", Moment, nullable=False),
    sa.Column("state", Text, nullable=False),  # "pending", "tuned", or "waiting" for a capture
    sa.Column("note", Text),
    sa.Index("misses_by_key", "key", "target_key", unique=True),
    info={"since": "0004"},
)
