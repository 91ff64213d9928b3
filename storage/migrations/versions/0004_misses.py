"""Misses, counted, with what it takes to tune them."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "misses",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("created", sa.DateTime(timezone=True), nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("target_key", sa.Text, sa.ForeignKey("targets.key"), nullable=False),
        sa.Column("graph_key", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("label", sa.Text, nullable=False),
        sa.Column("workload", sa.Text, nullable=False),
        sa.Column("definition", sa.JSON),
        sa.Column("count", sa.BigInteger, nullable=False),
        sa.Column("last_seen", sa.DateTime(timezone=True), nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("note", sa.Text),
    )
    op.create_index("misses_by_key", "misses", ["key", "target_key"], unique=True)
