"""Leases, a run's live progress, and what dashboards show of a task."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("runs", sa.Column("heartbeat", sa.DateTime(timezone=True)))
    op.add_column("runs", sa.Column("progress", sa.JSON))
    op.add_column("runs", sa.Column("process", sa.JSON))
    op.add_column("runs", sa.Column("graphs", sa.JSON))
    op.add_column("tasks", sa.Column("demands", sa.JSON))
    op.create_table(
        "listings",
        sa.Column("decision_id", sa.BigInteger, sa.ForeignKey("decisions.id"), primary_key=True),
        sa.Column("stock", sa.Text, nullable=False),
        sa.Column("winner", sa.Text, nullable=False),
    )
    op.create_table(
        "leases",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("run_id", sa.BigInteger, sa.ForeignKey("runs.id"), nullable=False),
    )
    op.create_index("runs_by_workload", "runs", ["workload"])
    op.create_index("trials_by_run_and_task", "trials", ["run_id", "task_id"])
    for name, columns in {
        "trials_by_task": ["task_id", "id", "stage", "status", "seconds", "stock_seconds"],
        "trials_by_run": ["run_id", "id", "status"],
    }.items():
        op.drop_index(name, "trials")
        op.create_index(name, "trials", columns)
