"""Families of tasks, how trials were built and timed, where time went, and withdrawn plans."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("runs", sa.Column("spent", sa.JSON))
    op.add_column("tasks", sa.Column("family", sa.Text))
    op.add_column("tasks", sa.Column("sizes", sa.JSON))
    op.create_index("tasks_by_family", "tasks", ["family"])
    for name in ("samples", "conditions", "build"):
        op.add_column("trials", sa.Column(name, sa.JSON))
    op.add_column("plans", sa.Column("withdrawn", sa.Boolean))
    op.create_index("tasks_by_kind", "tasks", ["kind"])
    op.create_index("trials_by_status", "trials", ["status"])
    op.create_index("decisions_by_trial", "decisions", ["trial_id"])
    op.create_index("decisions_by_run", "decisions", ["run_id"])
    op.create_index("plans_by_run", "plans", ["run_id"])
    op.create_index("plan_sites_by_decision", "plan_sites", ["decision_id"])
