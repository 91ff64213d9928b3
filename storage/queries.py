"""Everything that is read back."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any, TypeVar

import sqlalchemy as sa

from tunesmith.storage.database import Database
from tunesmith.storage.records import MISS, DecisionRecord, PlanRecord, SiteRecord, TrialRecord
from tunesmith.storage.schema import decisions, plan_sites, plans, runs, targets, tasks, trials

Record = TypeVar("Record", DecisionRecord, PlanRecord, SiteRecord, TrialRecord)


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


def sites_of(database: Database, plan: PlanRecord) -> list[SiteRecord]:
    query = sa.select(plan_sites).filter_by(plan_id=plan.id).order_by(plan_sites.c.id)
    return _records(database, SiteRecord, query)


def decisions_of(database: Database, plan: PlanRecord) -> dict[int | None, DecisionRecord]:
    used = sa.select(plan_sites.c.decision_id).filter_by(plan_id=plan.id)
    query = sa.select(decisions).where(decisions.c.id.in_(used))
    return {decision.id: decision for decision in _records(database, DecisionRecord, query)}


def current_decision(database: Database, task_id: int) -> DecisionRecord | None:
    query = sa.select(decisions).filter_by(task_id=task_id)
    found = _records(database, DecisionRecord, query.order_by(decisions.c.id.desc()).limit(1))
    return found[0] if found else None


def decisions_on_any_target(database: Database, task_key: str) -> list[DecisionRecord]:
    """What won this task on any device or version, newest first."""
    query = sa.select(decisions).join(tasks).where(tasks.c.key == task_key)
    return _records(database, DecisionRecord, query.order_by(decisions.c.id.desc()))


def trials_of(database: Database, task_id: int) -> list[TrialRecord]:
    query = database.select(trials).filter_by(task_id=task_id).order_by(trials.c.id)
    return _records(database, TrialRecord, query)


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
