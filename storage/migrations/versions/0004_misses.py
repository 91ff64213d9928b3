"""Misses, counted, with what it takes to tune them. Until now they were tasks."""

import sqlalchemy as sa
from alembic import op

from tunesmith.storage.early_misses import IS_MISS, early_misses

revision = "0004"
down_revision = "0003"

_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    misses = op.create_table(
        "misses",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("created", sa.DateTime(timezone=True), nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("target_key", sa.Text, sa.ForeignKey("targets.key"), nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("label", sa.Text, nullable=False),
        sa.Column("workload", sa.Text, nullable=False),
        sa.Column("sizes", sa.JSON, nullable=False),
        sa.Column("weight", sa.Double, nullable=False),
        sa.Column("count", sa.BigInteger, nullable=False),
        sa.Column("last_seen", sa.DateTime(timezone=True), nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("note", sa.Text),
        sa.Column("definition", sa.JSON(none_as_null=True)),
    )
    op.create_index("misses_by_key", "misses", ["key", "target_key"], unique=True)
    op.create_index("misses_by_state", "misses", ["state"])
    op.bulk_insert(misses, early_misses(op.get_bind()))
    op.execute(sa.table("tasks").delete().where(IS_MISS))
