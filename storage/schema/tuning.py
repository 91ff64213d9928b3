"""The tables that tuning writes and lookup reads."""

import sqlalchemy as sa

from tunesmith.storage.columns import Double, Moment, Text
from tunesmith.storage.forms import Formed, by_name, having, listed, number, optional, text
from tunesmith.storage.schema.base import (
    REVISIONS,
    added,
    column,
    created_column,
    id_column,
    metadata,
)

_NUMBERS, _MAY_COUNT = by_name(number), optional(number)
_POOL = having(device=text, builders=number, devices=number, seconds=number, activities=_NUMBERS)
_SPENT = Formed(having(stages=_NUMBERS, pools=listed(_POOL)))
_PROGRESS = Formed(having(tasks=_MAY_COUNT, tasks_done=_MAY_COUNT, best_gain=_MAY_COUNT))
_PROCESS = Formed(having(pid=lambda pid: type(pid) is int and 0 < pid < 2**31))
_GRAPHS = Formed(listed(having(graph_key=text, target_key=text, label=text, calls=_MAY_COUNT)))

targets = sa.Table(
    "targets",
    metadata,
    sa.Column("key", Text, primary_key=True),
    sa.Column("description", Formed(having(threads=_MAY_COUNT), required=True), nullable=False),
)

runs = sa.Table(
    "runs",
    metadata,
    id_column(),
    created_column(),
    sa.Column("workload", Text, nullable=False),
    sa.Column("ending", Text),  # null while it runs, and after a kill
    sa.Column("seconds", Double),
    added("0002", "spent", _SPENT),  # where its time went
    added("0003", "heartbeat", Moment()),  # when it last wrote `spent` and `progress`
    added("0003", "progress", _PROGRESS),  # stage, tasks, tasks_done, trials and best_gain
    added("0003", "process", _PROCESS),  # its machine and pid
    added("0003", "graphs", _GRAPHS),  # graph_key, target_key, label and calls of each
    sa.Index("runs_by_workload", "workload"),
)

tasks = sa.Table(
    "tasks",
    metadata,
    id_column(),
    sa.Column("key", Text, nullable=False),
    sa.Column("target_key", Text, sa.ForeignKey("targets.key"), nullable=False),
    sa.Column("kind", Text, nullable=False),
    sa.Column("label", Text, nullable=False),
    sa.Column("definition", sa.JSON, nullable=False),
    added("0002", "family", Text()),
    added("0002", "sizes", Formed(having())),
    added("0003", "demands", Formed(_NUMBERS)),  # bytes and FLOPs, by the name of their ceiling
    sa.Index("tasks_by_key", "key", "target_key", unique=True),
    sa.Index("tasks_by_family", "family"),
    sa.Index("tasks_by_kind", "kind"),
)

trials = sa.Table(
    "trials",
    metadata,
    id_column(),
    created_column(),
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
    added("0002", "samples", Formed(listed(number))),
    added("0002", "conditions", Formed(having())),
    added("0002", "build", Formed(having())),
    # Wide enough that the dashboard counts and thins trials without reading their rows.
    sa.Index("trials_by_task", "task_id", "id", "stage", "status", "seconds", "stock_seconds"),
    sa.Index("trials_by_run", "run_id", "id", "status"),
    sa.Index("trials_by_run_and_task", "run_id", "task_id"),
    sa.Index("trials_by_status", "status"),
)

decisions = sa.Table(
    "decisions",
    metadata,
    id_column(),
    created_column(),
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

# Generated code, for people to read. Nothing compiles it.
listings = sa.Table(
    "listings",
    metadata,
    sa.Column("decision_id", sa.BigInteger, sa.ForeignKey("decisions.id"), primary_key=True),
    sa.Column("stock", Text, nullable=False),
    sa.Column("winner", Text, nullable=False),
    info={"since": "0003"},
)

# A run's claim on a task or a graph. It lapses with the run's heartbeat.
leases = sa.Table(
    "leases",
    metadata,
    sa.Column("key", Text, primary_key=True),
    sa.Column("run_id", sa.BigInteger, sa.ForeignKey("runs.id"), nullable=False),
    info={"since": "0003"},
)

# The newest row of a graph and target is in force, unless it is withdrawn. Nothing else changes.
plans = sa.Table(
    "plans",
    metadata,
    id_column(),
    created_column(),
    sa.Column("graph_key", Text, nullable=False),
    sa.Column("target_key", Text, sa.ForeignKey("targets.key"), nullable=False),
    sa.Column("run_id", sa.BigInteger, sa.ForeignKey("runs.id"), nullable=False),
    sa.Column("label", Text, nullable=False),
    sa.Column("choices", sa.JSON, nullable=False),
    sa.Column("searched", Text),  # digest of the rules, once all of the graph is tuned
    sa.Column("seconds", Double),
    sa.Column("stock_seconds", Double),
    sa.Column("note", Text),
    added("0002", "withdrawn", sa.Boolean()),
    sa.Index("plans_by_graph", "graph_key", "target_key", "id"),
    sa.Index("plans_by_run", "run_id"),
)

plan_sites = sa.Table(
    "plan_sites",
    metadata,
    id_column(),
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
_has_later = sa.exists().where(
    _later.c.graph_key == plans.c.graph_key,
    _later.c.target_key == plans.c.target_key,
    _later.c.id > plans.c.id,
)
plan_is_newest = ~_has_later


def plan_is_in_force(
    revision: str = REVISIONS[-1], last: sa.ColumnElement[int] | None = None
) -> sa.ColumnElement[bool]:
    """With `last`, plans with a higher id do not count."""
    is_newest: sa.ColumnElement[bool] = plan_is_newest
    if last is not None:
        is_newest = (plans.c.id <= last) & ~_has_later.where(_later.c.id <= last)
    return is_newest & column(plans.c.withdrawn, revision).is_(None)
