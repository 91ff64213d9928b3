"""Everything that is read back."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import cache
from typing import Any

import sqlalchemy as sa

from tunesmith.storage import misses, revocations, schema
from tunesmith.storage.database import Database
from tunesmith.storage.records import (
    MISS,
    REVOKED,
    ChoiceRecord,
    DecisionRecord,
    PlanRecord,
    SiteRecord,
    TaskRecord,
    TrialRecord,
)
from tunesmith.storage.repeating import repeated
from tunesmith.storage.schema import (
    decisions,
    plan_is_in_force,
    plan_is_newest,
    plan_sites,
    plans,
    runs,
    targets,
    tasks,
    trials,
)

type _Stored = DecisionRecord | PlanRecord | SiteRecord | TaskRecord | TrialRecord
_MOST_OF_A_FAMILY = 256
# By time, since an import adds older rows. No later trial undoes a revocation.
_LAST_WORD_LAST = (trials.c.status == REVOKED, trials.c.created, trials.c.id)


@repeated
def _records[Record: _Stored](
    database: Database,
    kind: type[Record],
    query: sa.Select[Any],
    given: dict[str, Any] | None = None,
) -> list[Record]:
    with database.read() as connection:
        return [_record(kind, row) for row in connection.execute(query, given).mappings()]


def _record[Record: _Stored](kind: type[Record], row: Mapping[Any, Any]) -> Record:
    return kind(**{name: row[name] for name in kind.__dataclass_fields__})


def current_plan(database: Database, target_key: str, graph_key: str) -> PlanRecord | None:
    return current_plans(database, target_key, [graph_key]).get(graph_key)


def current_plans(
    database: Database, target_key: str, graph_keys: Sequence[str], last: int | None = None
) -> dict[str, PlanRecord]:
    """The plans in force, now or when the plan `last` was the newest: a compile's one query."""
    given = {"target": target_key, "graphs": graph_keys, "last": last}
    query = _current_plans(database.format, is_pinned=last is not None)
    found = _records(database, PlanRecord, query, given)
    return {plan.graph_key: plan for plan in found}


@cache  # making the statement takes longer than running it
def _current_plans(revision: str, *, is_pinned: bool) -> sa.Select[Any]:
    columns = [plans.c[field.name] for field in fields(PlanRecord)]
    return sa.select(*columns).where(
        plans.c.graph_key.in_(sa.bindparam("graphs", expanding=True)),
        plans.c.target_key == sa.bindparam("target"),
        plan_is_in_force(revision, sa.bindparam("last") if is_pinned else None),
    )


@repeated
def targets_with_plan(database: Database, graph_key: str) -> list[dict[str, Any]]:
    """Descriptions of the targets that this graph has been tuned for."""
    tuned = sa.select(plans.c.target_key).filter_by(graph_key=graph_key)
    tuned = tuned.where(plan_is_in_force(database.format))
    query = sa.select(targets.c.description).where(targets.c.key.in_(tuned))
    with database.read() as connection:
        return list(connection.scalars(query))


@repeated
def is_withdrawn(database: Database, target_key: str, graph_key: str) -> bool:
    """Its newest plan, if it has any."""
    query = sa.select(schema.column(plans.c.withdrawn, database.format)).where(
        plans.c.graph_key == graph_key, plans.c.target_key == target_key, plan_is_newest
    )
    with database.read() as connection:
        return bool(connection.scalar(query))


@repeated
def unfinished_run(
    database: Database, target_key: str, graph_key: str
) -> tuple[int, str | None] | None:
    """The id and ending of the latest that set out to tune this graph or kernel."""
    graphs = schema.column(runs.c.graphs, database.format)
    query = sa.select(runs.c.id, runs.c.ending, graphs).where(
        runs.c.ending.is_distinct_from("finished"), sa.cast(graphs, sa.Text).contains(graph_key)
    )
    with database.read() as connection:
        for run, ending, its_graphs in connection.execute(query.order_by(runs.c.id.desc())).all():
            places = ((each["target_key"], each["graph_key"]) for each in its_graphs or ())
            if (target_key, graph_key) in places:
                return run, ending
    return None


def plans_in_force(
    database: Database, label: str | None = None, only_choice: str | None = None
) -> list[tuple[PlanRecord, dict[str, Any]]]:
    """With their targets' descriptions, the newest first."""
    query = database.select(plans).add_columns(targets.c.description).join(targets)
    query = query.where(plan_is_in_force(database.format))
    if only_choice:  # by its text, which spares parsing the plans of every graph
        query = query.where(sa.cast(plans.c.choices, sa.Text).startswith(f'{{"{only_choice}":'))
    query = query if label is None else query.where(plans.c.label == label)
    with database.read() as connection:
        rows = connection.execute(query.order_by(plans.c.id.desc())).mappings()
        return [(_record(PlanRecord, row), row["description"]) for row in rows]


@repeated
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
    measured = sa.select(trials.c.run_id).where(trials.c.status != REVOKED)
    query = measured.order_by(trials.c.id.desc()).limit(1)
    with database.read() as connection:
        found: int | None = connection.scalar(query)
        return found


def tasks_screened_in(database: Database, run: int) -> dict[int, TaskRecord]:
    screened = sa.select(trials.c.task_id).filter_by(run_id=run, stage="screen")
    query = database.select(tasks).where(tasks.c.id.in_(screened)).order_by(tasks.c.id)
    with database.read() as connection:
        rows = connection.execute(query).mappings()
        return {row["id"]: _record(TaskRecord, row) for row in rows}


@repeated
def decisions_on_any_target(database: Database, task_key: str) -> list[DecisionRecord]:
    """What won this task on any device or version and was not revoked, newest first."""
    same = sa.select(tasks.c.id).filter_by(key=task_key)
    query = sa.select(decisions).where(decisions.c.task_id.in_(same))
    query = query.order_by(decisions.c.created.desc(), decisions.c.id.desc())
    if not (found := _records(database, DecisionRecord, query)):
        return []
    with database.read() as connection:
        revoked = revocations.variants(connection, {each.task_id for each in found})
    return [each for each in found if each.variant not in revoked[each.task_id]]


def trials_of(database: Database, task_id: int) -> list[TrialRecord]:
    query = database.select(trials).filter_by(task_id=task_id).order_by(*_LAST_WORD_LAST)
    return _records(database, TrialRecord, query)


@repeated
def tried_in_family(database: Database, family: str, device: str) -> dict[int, dict[str, int]]:
    """The sizes of its latest tasks that have trials, by id."""
    query = (
        sa.select(tasks.c.id, tasks.c.sizes)
        .where(tasks.c.family == family, sa.exists().where(trials.c.task_id == tasks.c.id))
        .order_by(tasks.c.id.desc())
        .limit(_MOST_OF_A_FAMILY)
    )
    with database.read() as connection:
        described = connection.execute(sa.select(targets.c.key, targets.c.description))
        alike = [key for key, description in described if description.get("device") == device]
        found = connection.execute(query.where(tasks.c.target_key.in_(alike)))
        return {task: sizes or {} for task, sizes in found}


@repeated
def ratios_of(database: Database, task_ids: Sequence[int]) -> list[tuple[int, Any, float | None]]:
    """Each trial's task, variant, and time over stock's."""
    if not task_ids:
        return []
    query = sa.select(trials.c.task_id, trials.c.variant, trials.c.seconds, trials.c.stock_seconds)
    query = query.where(trials.c.task_id.in_(task_ids)).order_by(*_LAST_WORD_LAST)
    with database.read() as connection:
        return [
            (task, variant, seconds / stock if stock and seconds is not None else None)
            for task, variant, seconds, stock in connection.execute(query)
        ]


def choices_in(database: Database, plan_ids: Sequence[int]) -> list[ChoiceRecord]:
    with database.read() as connection:
        return list(revocations.choices_in(connection, plan_ids))


def latest_decisions(database: Database, target_key: str, keys: Sequence[str]) -> dict[str, int]:
    """The id of each task's, by the task's key."""
    query = sa.select(tasks.c.key, sa.func.max(decisions.c.id)).join_from(tasks, decisions)
    query = query.where(tasks.c.key.in_(keys), tasks.c.target_key == target_key)
    with database.read() as connection:
        return dict(connection.execute(query.group_by(tasks.c.key)).all())


def overview(database: Database, most: int = 10) -> dict[str, Any]:
    """Row counts, and the latest runs, plans in force, and sizes that lookups missed."""
    count, in_force = sa.select(sa.func.count()), plan_is_in_force(database.format)
    limit = sa.literal(most, sa.BigInteger)  # PostgreSQL would be given a plain one in 32 bits
    trial_count = count.where(trials.c.run_id == runs.c.id).scalar_subquery().label("trials")
    latest_runs = database.select(runs).add_columns(trial_count)
    latest_runs = latest_runs.order_by(runs.c.id.desc()).limit(limit)
    latest_plans = (
        database.select(plans)
        .add_columns(
            sa.select(targets.c.description)
            .where(targets.c.key == plans.c.target_key)
            .label("target"),
            sa.select(runs.c.workload).where(runs.c.id == plans.c.run_id).label("workload"),
        )
        .where(in_force)
        .order_by(plans.c.id.desc())
        .limit(limit)
    )
    missed = misses.in_states(database, ["pending", "waiting"], most)
    by_status = sa.select(trials.c.status, sa.func.count()).group_by(trials.c.status)
    with database.read() as connection:
        return {
            "database": database.name,
            "is_snapshot": database.is_snapshot,
            "tasks": connection.scalar(count.where(tasks.c.kind != MISS)),
            "trials": dict(connection.execute(by_status).all()),
            "runs": [dict(row) for row in connection.execute(latest_runs).mappings()],
            "plans_in_force": connection.scalar(count.select_from(plans).where(in_force)),
            "plans": [dict(row) for row in connection.execute(latest_plans).mappings()],
            "misses": [*map(vars, missed)],
        }
