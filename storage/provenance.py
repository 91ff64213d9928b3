"""What a run or a decision brought, for revoking it."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from tunesmith.storage.schema import decisions, plan_is_in_force, plans, runs, tasks, trials


class Winner(NamedTuple):
    task_id: int
    variant: Any
    label: str
    kind: str


class Publication(NamedTuple):
    """A run's last plan for one graph or kernel."""

    plan_id: int
    place: tuple[str, str]  # the keys of its graph and its target
    choices: Any
    choices_before: Any  # of the plan that was there before the run's first, if there was one
    is_in_force: bool


def has_run(connection: sa.Connection, run: int) -> bool:
    return connection.scalar(sa.select(runs.c.id).filter_by(id=run)) is not None


def winner(connection: sa.Connection, decision: int) -> Winner | None:
    return next(iter(_winners(connection, decisions.c.id == decision)), None)


def winners_found(connection: sa.Connection, run: int) -> list[Winner]:
    """Not an earlier run's, which this one only left standing."""
    is_earlier = sa.exists().where(trials.c.id == decisions.c.trial_id, trials.c.run_id != run)
    return _winners(connection, (decisions.c.run_id == run) & ~is_earlier)


def _winners(connection: sa.Connection, among: sa.ColumnElement[bool]) -> list[Winner]:
    task = tasks.c.label, tasks.c.kind
    query = sa.select(decisions.c.task_id, decisions.c.variant).where(among)
    rows = connection.execute(query.add_columns(*task).join(tasks).order_by(decisions.c.id))
    return [Winner(*row) for row in rows]


def publications(connection: sa.Connection, run: int) -> list[Publication]:
    place = plans.c.graph_key, plans.c.target_key
    ends = sa.select(*place, sa.func.min(plans.c.id), sa.func.max(plans.c.id)).filter_by(run_id=run)
    found = []
    for graph, target, first, last in connection.execute(ends.group_by(*place)).all():
        versions = sa.select(plans.c.choices).filter_by(graph_key=graph, target_key=target)
        before = versions.where(plans.c.id < first).order_by(plans.c.id.desc()).limit(1)
        own = versions.add_columns(plan_is_in_force()).filter_by(id=last)
        choices, in_force = connection.execute(own).one()
        found.append(
            Publication(last, (graph, target), choices, connection.scalar(before), in_force)
        )
    return found


def names(connection: sa.Connection, plan_id: int) -> tuple[str, str]:
    """Of a plan's workload and its graph."""
    query = sa.select(runs.c.workload, plans.c.label).join_from(plans, runs)
    workload, label = connection.execute(query.where(plans.c.id == plan_id)).one()
    return workload, label
