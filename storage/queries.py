"""Everything that is read back."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any, TypeVar

import sqlalchemy as sa

from tunesmith.storage.database import Database
from tunesmith.storage.records import (
    MISS,
    DecisionRecord,
    PlanRecord,
    SiteRecord,
    TaskRecord,
    TrialRecord,
)
from tunesmith.storage.schema import decisions, plan_sites, plans, runs, targets, tasks, trials

Record = TypeVar("Record", DecisionRecord, PlanRecord, SiteRecord, TaskRecord, TrialRecord)
_MOST_OF_A_FAMILY = 256


def _records(database: Database, kind: type[Record], query: sa.Select[Any]) -> list[Record]:
    names = [field.name for field in fields(kind)]
    with database.read() as connection:
        rows = connection.execute(query).mappings()
        return [kind(**{name: row[name] for name in names}) for row in rows]


def current_plan(database: Database, target_key: str, graph_key: str) -> PlanRecord | None:
    return current_plans(database, target_key, [graph_key]).get(graph_key)


def current_plans(
    database: Database, target_key: str, graph_keys: Sequence[str]
) -> dict[str, PlanRecord]:
    """The plans in force: the one query that a compile makes."""
    newest = sa.select(sa.func.max(plans.c.id)).filter_by(target_key=target_key)
    newest = newest.where(plans.c.graph_key.in_(graph_keys)).group_by(plans.c.graph_key)
    found = _records(database, PlanRecord, sa.select(plans).where(plans.c.id.in_(newest)))
    return {plan.graph_key: plan for plan in found}


def targets_with_plan(database: Database, graph_key: str) -> list[dict[str, Any]]:
    """Descriptions of the targets that this graph has been tuned for."""
    tuned = sa.select(plans.c.target_key).filter_by(graph_key=graph_key)
    query = sa.select(targets.c.description).where(targets.c.key.in_(tuned))
    with database.read() as connection:
        return list(connection.scalars(query))


def plans_in_force(
    database: Database, label: str | None = None
) -> list[tuple[PlanRecord, dict[str, Any]]]:
    """With their targets' descriptions, the newest first."""
    newest = sa.select(sa.func.max(plans.c.id)).group_by(plans.c.graph_key, plans.c.target_key)
    query = sa.select(plans, targets.c.description).join(targets).where(plans.c.id.in_(newest))
    query = query if label is None else query.where(plans.c.label == label)
    names = [field.name for field in fields(PlanRecord)]
    with database.read() as connection:
        rows = connection.execute(query.order_by(plans.c.id.desc())).mappings()
        return [(PlanRecord(**{n: row[n] for n in names}), row["description"]) for row in rows]


def task_id(database: Database, target_key: str, task_key: str) -> int | None:
    with database.read() as connection:
        query = sa.select(tasks.c.id).filter_by(key=task_key, target_key=target_key)
        found: int | None = connection.scalar(query)
        return found


def tasks_named(database: Database, kind: str, labels: Sequence[str]) -> list[TaskRecord]:
    """On any target, the newest first."""
    query = database.select(tasks).where(tasks.c.kind == kind, tasks.c.label.in_(labels))
    return _records(database, TaskRecord, query.order_by(tasks.c.id.desc()))


def sites_of(database: Database, plan: PlanRecord) -> list[SiteRecord]:
    query = sa.select(plan_sites).filter_by(plan_id=plan.id).order_by(plan_sites.c.id)
    return _records(database, SiteRecord, query)


def decisions_of(database: Database, plan: PlanRecord) -> dict[int | None, DecisionRecord]:
    used = sa.select(plan_sites.c.decision_id).filter_by(plan_id=plan.id)
    query = sa.select(decisions).where(decisions.c.id.in_(used))
    return {decision.id: decision for decision in _records(database, DecisionRecord, query)}


def latest_run(database: Database) -> int | None:
    """Of those that made trials."""
    query = sa.select(trials.c.run_id).order_by(trials.c.id.desc()).limit(1)
    with database.read() as connection:
        found: int | None = connection.scalar(query)
        return found


def tasks_screened_in(database: Database, run: int) -> dict[int, TaskRecord]:
    screened = sa.select(trials.c.task_id).filter_by(run_id=run, stage="screen")
    query = database.select(tasks).where(tasks.c.id.in_(screened)).order_by(tasks.c.id)
    names = [field.name for field in fields(TaskRecord)]
    with database.read() as connection:
        rows = connection.execute(query).mappings()
        return {row["id"]: TaskRecord(**{name: row[name] for name in names}) for row in rows}


def decisions_on_any_target(database: Database, task_key: str) -> list[DecisionRecord]:
    """What won this task on any device or version, newest first."""
    query = sa.select(decisions).join(tasks).where(tasks.c.key == task_key)
    return _records(database, DecisionRecord, query.order_by(decisions.c.id.desc()))


def trials_of(database: Database, task_id: int) -> list[TrialRecord]:
    query = database.select(trials).filter_by(task_id=task_id).order_by(trials.c.id)
    return _records(database, TrialRecord, query)


def tried_in_family(database: Database, family: str, device: str) -> dict[int, dict[str, int]]:
    """The sizes of its latest tasks that have trials, by id."""
    query = (
        sa.select(tasks.c.id, tasks.c.sizes)
        .join(targets)
        .where(tasks.c.family == family, targets.c.description["device"].as_string() == device)
        .where(sa.exists().where(trials.c.task_id == tasks.c.id))
        .order_by(tasks.c.id.desc())
        .limit(_MOST_OF_A_FAMILY)
    )
    with database.read() as connection:
        return {task: sizes or {} for task, sizes in connection.execute(query)}


def ratios_of(database: Database, task_ids: Sequence[int]) -> list[tuple[int, Any, float | None]]:
    """Each trial's task, variant, and time over stock's."""
    if not task_ids:
        return []
    ratio = trials.c.seconds / sa.func.nullif(trials.c.stock_seconds, 0)
    query = sa.select(trials.c.task_id, trials.c.variant, ratio).order_by(trials.c.id)
    with database.read() as connection:
        return list(connection.execute(query.where(trials.c.task_id.in_(task_ids))))


def overview(database: Database, recent_runs: int = 10) -> dict[str, Any]:
    """Row counts, the latest runs, every plan in force, and the sizes that lookups missed."""
    count = sa.select(sa.func.count())
    trial_count = count.where(trials.c.run_id == runs.c.id).scalar_subquery().label("trials")
    latest_runs = database.select(runs).add_columns(trial_count)
    latest_runs = latest_runs.order_by(runs.c.id.desc()).limit(recent_runs)
    in_force = sa.select(sa.func.max(plans.c.id)).group_by(plans.c.graph_key, plans.c.target_key)
    plans_in_force = (
        sa.select(plans, targets.c.description.label("target"), runs.c.workload)
        .select_from(plans.join(targets).join(runs))
        .where(plans.c.id.in_(in_force))
        .order_by(plans.c.id.desc())
    )
    misses = sa.select(tasks.c.label, tasks.c.definition).filter_by(kind=MISS).order_by(tasks.c.id)
    by_status = sa.select(trials.c.status, sa.func.count()).group_by(trials.c.status)
    with database.read() as connection:
        return {
            "database": database.name,
            "tasks": connection.scalar(count.where(tasks.c.kind != MISS)),
            "trials": dict(connection.execute(by_status).all()),
            "runs": [dict(row) for row in connection.execute(latest_runs).mappings()],
            "plans": [dict(row) for row in connection.execute(plans_in_force).mappings()],
            "misses": [{"label": label, **miss} for label, miss in connection.execute(misses)],
        }
