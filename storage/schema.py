"""The tables as they are today. A change here needs a revision in `migrations/versions`."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from tunesmith.storage.columns import Double, Moment, Text

REVISIONS = ("0001", "0002")  # oldest first; lets a reader check the format without Alembic
VERSION_TABLE = "tunesmith_version"

metadata = sa.MetaData()


def now() -> datetime:
    return datetime.now(UTC)


def select(table: sa.Table, revision: str) -> sa.Select[Any]:
    """All of a table's columns, with nulls for those that came after this revision."""
    return sa.select(*(column(each, revision) for each in table.columns)).select_from(table)


def column(wanted: sa.ColumnElement[Any], revision: str) -> sa.ColumnElement[Any]:
    assert isinstance(wanted, sa.Column)
    is_missing = wanted.info.get("since", "") > revision
    return sa.cast(sa.null(), wanted.type).label(wanted.name) if is_missing else wanted


def _id() -> sa.Column[int]:
    # SQLite numbers rows only for a key that is spelled INTEGER.
    return sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)


def _created() -> sa.Column[datetime]:
    return sa.Column("created", Moment, nullable=False, default=now)


def _added(revision: str, name: str, kind: sa.types.TypeEngine[Any]) -> sa.Column[Any]:
    """Readers migrate nothing, so in an older database they take it as null."""
    return sa.Column(name, kind, info={"since": revision})


_OPTIONAL_JSON = sa.JSON(none_as_null=True)

targets = sa.Table(
    "targets",
    metadata,
    sa.Column("key", Text, primary_key=True),
    sa.Column("description", sa.JSON, nullable=False),
)

runs = sa.Table(
    "runs",
    metadata,
    _id(),
    _created(),
    sa.Column("workload", Text, nullable=False),
    sa.Column("ending", Text),  # null while it runs, and after a kill
    sa.Column("seconds", Double),
    _added("0002", "spent", _OPTIONAL_JSON),  # where its time went
)

tasks = sa.Table(
    "tasks",
    metadata,
    _id(),
    sa.Column("key", Text, nullable=False),
    sa.Column("target_key", Text, sa.ForeignKey("targets.key"), nullable=False),
    sa.Column("kind", Text, nullable=False),
    sa.Column("label", Text, nullable=False),
    sa.Column("definition", sa.JSON, nullable=False),
    _added("0002", "family", Text()),
    _added("0002", "sizes", _OPTIONAL_JSON),
    sa.Index("tasks_by_key", "key", "target_key", unique=True),
    sa.Index("tasks_by_family", "family"),
    sa.Index("tasks_by_kind", "kind"),
)

trials = sa.Table(
    "trials",
    metadata,
    _id(),
    _created(),
    sa.Column("task_id", sa.BigInteger, sa.ForeignKey("tasks.id"), nullable=False),
    sa.Column("run_id", sa.BigInteger, sa.ForeignKey("runs.id"), nullable=False),
    sa.Column("stage", Text, nullable=False),
    sa.Column("variant", sa.JSON, nullable=False),
    sa.Column("status", Text, nullable=False),
    sa.Column("reason", Text),
    sa.Column("seconds", Double),
    sa.Column("stock_seconds", Double),
    sa.Column("spread", Double),
    sa.Column("peak_bytes", sa.BigInteger),
    sa.Column("stock_peak_bytes", sa.BigInteger),
    sa.Column("build_seconds", Double),
    _added("0002", "samples", _OPTIONAL_JSON),
    _added("0002", "conditions", _OPTIONAL_JSON),
    _added("0002", "build", _OPTIONAL_JSON),
    sa.Index("trials_by_task", "task_id"),
    sa.Index("trials_by_run", "run_id"),
    sa.Index("trials_by_status", "status"),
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
    sa.Column("searched", Text),  # digest of the space, once its search has ended
    sa.Column("seconds", Double),
    sa.Column("stock_seconds", Double),
    sa.Column("stock_is_wrong", sa.Boolean, nullable=False),
    sa.Column("note", Text),
    sa.Index("decisions_by_task", "task_id", "id"),
    sa.Index("decisions_by_trial", "trial_id"),
    sa.Index("decisions_by_run", "run_id"),
)

# The newest row of a graph and target is in force, unless it is withdrawn. Nothing else changes.
plans = sa.Table(
    "plans",
    metadata,
    _id(),
    _created(),
    sa.Column("graph_key", Text, nullable=False),
    sa.Column("target_key", Text, sa.ForeignKey("targets.key"), nullable=False),
    sa.Column("run_id", sa.BigInteger, sa.ForeignKey("runs.id"), nullable=False),
    sa.Column("label", Text, nullable=False),
    sa.Column("choices", sa.JSON, nullable=False),
    sa.Column("searched", Text),  # digest of the rules, once all of the graph is tuned
    sa.Column("seconds", Double),
    sa.Column("stock_seconds", Double),
    sa.Column("note", Text),
    _added("0002", "withdrawn", sa.Boolean()),
    sa.Index("plans_by_graph", "graph_key", "target_key", "id"),
    sa.Index("plans_by_run", "run_id"),
)

plan_sites = sa.Table(
    "plan_sites",
    metadata,
    _id(),
    sa.Column("plan_id", sa.BigInteger, sa.ForeignKey("plans.id"), nullable=False),
    sa.Column("decision_id", sa.BigInteger, sa.ForeignKey("decisions.id")),
    sa.Column("site_key", Text, nullable=False),
    sa.Column("label", Text, nullable=False),
    sa.Column("occurrences", sa.Integer, nullable=False),
    sa.Column("note", Text),
    sa.Index("plan_sites_by_plan", "plan_id"),
    sa.Index("plan_sites_by_decision", "decision_id"),
)

_later = plans.alias("later")
plan_is_newest = ~sa.exists().where(
    _later.c.graph_key == plans.c.graph_key,
    _later.c.target_key == plans.c.target_key,
    _later.c.id > plans.c.id,
)


def plan_is_in_force(revision: str = REVISIONS[-1]) -> sa.ColumnElement[bool]:
    return plan_is_newest & column(plans.c.withdrawn, revision).is_(None)
