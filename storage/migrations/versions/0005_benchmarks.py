"""Benchmarks and their measurements."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "benchmarks",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("created", sa.DateTime(timezone=True), nullable=False),
        sa.Column("suite", sa.Text, nullable=False),
        sa.Column("label", sa.Text),
        sa.Column("git_commit", sa.Text),
        sa.Column("ending", sa.Text),
        sa.Column("seconds", sa.Double),
    )
    op.create_table(
        "measurements",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("benchmark_id", sa.BigInteger, sa.ForeignKey("benchmarks.id"), nullable=False),
        sa.Column("target_key", sa.Text, sa.ForeignKey("targets.key"), nullable=False),
        sa.Column("case_name", sa.Text, nullable=False),
        sa.Column("parameters", sa.JSON, nullable=False),
        sa.Column("direction", sa.Text, nullable=False),
        sa.Column("provider", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("reason", sa.Text),
        sa.Column("seconds", sa.Double),
        sa.Column("low_seconds", sa.Double),
        sa.Column("high_seconds", sa.Double),
        sa.Column("samples", sa.JSON),
        sa.Column("yardsticks", sa.JSON),
        sa.Column("bytes", sa.Double),
        sa.Column("flops", sa.Double),
        sa.Column("floor_seconds", sa.Double),
        sa.Column("peak_bytes", sa.BigInteger),
        sa.Column("compile_seconds", sa.Double),
        sa.Column("conditions", sa.JSON),
    )
    op.create_index("measurements_by_benchmark", "measurements", ["benchmark_id"])
