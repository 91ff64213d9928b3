"""Targets, runs, tasks, trials, decisions and plans."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _table(name: str, required: dict[str, Any], optional: dict[str, Any]) -> None:
    """A table with a numbered key. A column given as "table.column" refers to that one."""

    def column(name: str, kind: Any, nullable: bool) -> sa.Column[Any]:
        if isinstance(kind, str):
            stored = sa.BigInteger() if kind.endswith(".id") else sa.Text()
            return sa.Column(name, stored, sa.ForeignKey(kind), nullable=nullable)
        return sa.Column(name, kind, nullable=nullable)

    op.create_table(
        name,
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        *(column(*item, nullable=False) for item in required.items()),
        *(column(*item, nullable=True) for item in optional.items()),
    )


def upgrade() -> None:
    created = {"created": sa.DateTime(timezone=True)}
    of_task = {**created, "task_id": "tasks.id", "run_id": "runs.id", "variant": sa.JSON}
    times = {"seconds": sa.Double, "stock_seconds": sa.Double}
    op.create_table(
        "targets",
        sa.Column("key", sa.Text, primary_key=True),
        sa.Column("description", sa.JSON, nullable=False),
    )
    _table("runs", {**created, "workload": sa.Text}, {"ending": sa.Text, "seconds": sa.Double})
    _table(
        "tasks",
        {
            "key": sa.Text,
            "target_key": "targets.key",
            "kind": sa.Text,
            "label": sa.Text,
            "definition": sa.JSON,
        },
        {},
    )
    _table(
        "trials",
        {**of_task, "stage": sa.Text, "status": sa.Text},
        {
            **times,
            "reason": sa.Text,
            "spread": sa.Double,
            "peak_bytes": sa.BigInteger,
            "stock_peak_bytes": sa.BigInteger,
            "build_seconds": sa.Double,
        },
    )
    _table(
        "decisions",
        {**of_task, "stock_is_wrong": sa.Boolean},
        {**times, "trial_id": "trials.id", "searched": sa.Text, "note": sa.Text},
    )
    _table(
        "plans",
        {
            **created,
            "graph_key": sa.Text,
            "target_key": "targets.key",
            "run_id": "runs.id",
            "label": sa.Text,
            "choices": sa.JSON,
        },
        {**times, "searched": sa.Text, "note": sa.Text},
    )
    _table(
        "plan_sites",
        {"plan_id": "plans.id", "site_key": sa.Text, "label": sa.Text, "occurrences": sa.Integer},
        {"decision_id": "decisions.id", "note": sa.Text},
    )
    op.create_index("tasks_by_key", "tasks", ["key", "target_key"], unique=True)
    op.create_index("trials_by_task", "trials", ["task_id"])
    op.create_index("trials_by_run", "trials", ["run_id"])
    op.create_index("decisions_by_task", "decisions", ["task_id", "id"])
    op.create_index("plans_by_graph", "plans", ["graph_key", "target_key", "id"])
    op.create_index("plan_sites_by_plan", "plan_sites", ["plan_id"])
