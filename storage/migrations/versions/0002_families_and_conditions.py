"""Families of tasks, how each trial was built and timed, and where a run's time went."""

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
