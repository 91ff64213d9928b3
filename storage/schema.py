"""The tables as they are today. A change here needs a revision in `migrations/versions`."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

REVISIONS = ("0001", "0002")  # oldest first; lets a reader check the format without Alembic
VERSION_TABLE = "tunesmith_version"

metadata = sa.MetaData()


def _id() -> sa.Column[int]:
    # SQLite numbers rows only for a key that is spelled INTEGER.
    return sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)


def _created() -> sa.Column[datetime]:
    return sa.Column(
        "created", sa.DateTime(timezone=True), nullable=False, default=lambda: datetime.now(UTC)
    )


def _added(revision: str, name: str, kind: sa.Text | sa.JSON) -> sa.Column[Any]:
    """Readers migrate nothing, so in an older database they take it as null."""
    return sa.Column(name, kind, info={"since": revision})


_OPTIONAL_JSON = sa.JSON(none_as_null=True)

targets = sa.Table(
    "targets",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("description", sa.JSON, nullable=False),
)

runs = sa.Table(
    "runs",
    metadata,
    _id(),
    _created(),
    sa.Column("workload", sa.Text, nullable=False),
    sa.Column("ending", sa.Text),  # null while it runs, and after a kill
    sa.Column("seconds", sa.Double),
    _added("0002", "spent", _OPTIONAL_JSON),  # where its time went
)

tasks = sa.Table(
    "tasks",
    metadata,
    _id(),
    sa.Column("key", sa.Text, nullable=False),
    sa.Column("target_key", sa.Text, sa.ForeignKey("targets.key"), nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("label", sa.Text, nullable=False),
    sa.Column("definition", sa.JSON, nullable=False),
    _added("0002", "family", sa.Text()),
    _added("0002", "sizes", _OPTIONAL_JSON),
    sa.Index("tasks_by_key", "key", "target_key", unique=True),
    sa.Index("tasks_by_family", "family"),
)

trials = sa.Table(
    "trials",
    metadata,
    _id(),
    _created(),
    sa.Column("task_id", sa.BigInteger, sa.ForeignKey("tasks.id"), nullable=False),
    sa.Column("run_id", sa.BigInteger, sa.ForeignKey("runs.id"), nullable=False),
    sa.Column("stage", sa.Text, nullable=False),
    sa.Column("variant", sa.JSON, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("reason", sa.Text),
    sa.Column("seconds", sa.Double),
    sa.Column("stock_seconds", sa.Double),
    sa.Column("spread", sa.Double),
    sa.Column("peak_bytes", sa.BigInteger),
    sa.Column("stock_peak_bytes", sa.BigInteger),
    sa.Column("build_seconds", sa.Double),
    _added("0002", "samples", _OPTIONAL_JSON),
    _added("0002", "conditions", _OPTIONAL_JSON),
    _added("0002", "build", _OPTIONAL_JSON),
    sa.Index("trials_by_task", "task_id"),
    sa.Index("trials_by_run", "run_id"),
)

decisions = sa.Table(
    "decisions",
    metadata,
    _id(),
    _created(),
    sa.Column("task_id", sa.BigInteger, sa.ForeignKey("tasks.id"), nullable=False),
    sa.Column("run_id", sa.BigInteger, sa.ForeignKey("runs.id"), nullable=False),
    sa.Column("trial_id", sa.BigInteger, sa.ForeignKey("trials.id")),
    sa.Column("variant", sa.JSON, nullable=False),
    sa.Column("searched", sa.Text),  # digest of the space, once its search has ended
    sa.Column("seconds", sa.Double),
    sa.Column("stock_seconds", sa.Double),
    sa.Column("stock_is_wrong", sa.Boolean, nullable=False),
    sa.Column("note", sa.Text),
    sa.Index("decisions_by_task", "task_id", "id"),
)

# Plans are never changed: the newest row of a graph and target is the one in force.
plans = sa.Table(
    "plans",
    metadata,
    _id(),
    _created(),
    sa.Column("graph_key", sa.Text, nullable=False),
    sa.Column("target_key", sa.Text, sa.ForeignKey("targets.key"), nullable=False),
    sa.Column("run_id", sa.BigInteger, sa.ForeignKey("runs.id"), nullable=False),
    sa.Column("label", sa.Text, nullable=False),
    sa.Column("choices", sa.JSON, nullable=False),
    sa.Column("searched", sa.Text),  # digest of the rules, once all of the graph is tuned
    sa.Column("seconds", sa.Double),
    sa.Column("stock_seconds", sa.Double),
    sa.Column("note", sa.Text),
    sa.Index("plans_by_graph", "graph_key", "target_key", "id"),
)

plan_sites = sa.Table(
    "plan_sites",
    metadata,
    _id(),
    sa.Column("plan_id", sa.BigInteger, sa.ForeignKey("plans.id"), nullable=False),
    sa.Column("decision_id", sa.BigInteger, sa.ForeignKey("decisions.id")),
    sa.Column("site_key", sa.Text, nullable=False),
    sa.Column("label", sa.Text, nullable=False),
    sa.Column("occurrences", sa.Integer, nullable=False),
    sa.Column("note", sa.Text),
    sa.Index("plan_sites_by_plan", "plan_id"),
)
