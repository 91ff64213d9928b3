"""Everything that a tuning run writes. Each call commits, but for those that queue."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from typing import Any

import sqlalchemy as sa

from tunesmith.storage import leases, revocations, schema
from tunesmith.storage.database import Database
from tunesmith.storage.errors import StorageError
from tunesmith.storage.inserts import add_target, insert, insert_if_new, without_id
from tunesmith.storage.records import (
    DecisionRecord,
    PlanRecord,
    SiteRecord,
    Target,
    TaskRecord,
    TrialRecord,
)
from tunesmith.storage.repeating import repeated


class Journal:
    """The record of one run."""

    def __init__(self, database: Database, workload: str, graphs: Any = None) -> None:
        self.database = database
        self._queued: list[dict[str, Any]] = []
        self._in_doubt = 0  # how many of them were in a commit that gave no answer
        self._released: set[str] = set()
        run = {"workload": workload, "graphs": graphs, "process": leases.this_process()}
        with database.write() as connection:
            run["heartbeat"] = connection.scalar(sa.select(leases.NOW))
            self.run_id = insert(connection, schema.runs, **run)

    def add_task(self, target: Target, task: TaskRecord) -> int:
        return add_task(self.database, target, task)

    def add_trial(self, task_id: int, trial: TrialRecord) -> int:
        self.queue_trial(task_id, trial)
        return self._committed(self._queued[-1])

    @repeated
    def _committed(self, queued: dict[str, Any]) -> int:
        with self._write() as connection:
            trial_id = _id_of(connection, queued)
        assert trial_id
        return trial_id

    def queue_trial(self, task_id: int, trial: TrialRecord) -> int:
        """It is committed with the next write. Returns how many are waiting."""
        place = {"task_id": task_id, "run_id": self.run_id, "created": schema.now()}
        self._queued.append(vars(trial) | place)
        return len(self._queued)

    @repeated
    def take_leases(self, keys: Collection[str]) -> set[str]:
        """Those that no other live run holds."""
        with self._write(alone=True) as connection:
            return leases.take(connection, self.run_id, keys)

    def queue_release(self, keys: Collection[str]) -> None:
        self._released.update(keys)

    def beat(self, progress: Any, spent: Any) -> None:
        """Any thread may call it."""
        run = schema.runs.update().filter_by(id=self.run_id, ending=None)
        with self.database.write(wait=False) as connection:
            connection.execute(run.values(heartbeat=leases.NOW, progress=progress, spent=spent))

    def try_to_commit(self) -> None:
        """If it fails, all stays queued, and the next write reports the fault."""
        if self._queued or self._released:
            with suppress(StorageError), self._write(wait=False):
                pass

    @repeated
    def add_decision(self, decision: DecisionRecord) -> DecisionRecord:
        with self._write() as connection:
            return replace(decision, id=self._add(connection, schema.decisions, decision))

    @repeated
    def add_listing(self, decision: DecisionRecord, stock: str, winner: str) -> None:
        listing = {"decision_id": decision.id, "stock": stock, "winner": winner}
        with self._write() as connection:
            insert_if_new(connection, schema.listings, [listing])

    @repeated
    def publish(self, target: Target, plan: PlanRecord, sites: Sequence[SiteRecord]) -> int:
        # Alone, or it and a revocation or an import could each miss the other's rows.
        with self._write(alone=True) as connection:
            return self._publish(connection, target, plan, sites)

    @repeated
    def amend(self, target: Target, graph_key: str, change: Callable[[Any], PlanRecord]) -> None:
        """Publish what `change` makes of the choices in force, or of None, in one step."""
        in_force = sa.select(schema.plans.c.choices).where(schema.plan_is_in_force())
        in_force = in_force.filter_by(graph_key=graph_key, target_key=target.key)
        with self._write(alone=True) as connection:
            self._publish(connection, target, change(connection.scalar(in_force)), [])

    def _publish(
        self,
        connection: sa.Connection,
        target: Target,
        plan: PlanRecord,
        sites: Sequence[SiteRecord],
    ) -> int:
        add_target(connection, target)
        plan_id = self._add(connection, schema.plans, plan, target_key=target.key)
        if sites:
            rows = [{"plan_id": plan_id, **asdict(site)} for site in sites]
            connection.execute(schema.plan_sites.insert(), rows)
        # One of its choices may have been revoked while this run was confirming it.
        revocations.enforce_on(connection, [plan_id])
        return plan_id

    @repeated
    def end(self, ending: str, seconds: float, spent: Any = None, progress: Any = None) -> None:
        with self._write() as connection:
            leases.release(connection, self.run_id)
            run = schema.runs.update().filter_by(id=self.run_id)
            connection.execute(
                run.values(ending=ending, seconds=seconds, spent=spent, progress=progress)
            )

    @contextmanager
    def _write(self, *, alone: bool = False, wait: bool = True) -> Iterator[sa.Connection]:
        with self.database.write(alone=alone, wait=wait) as connection:
            if self._in_doubt and _id_of(connection, self._queued[0]):
                del self._queued[: self._in_doubt]
            self._in_doubt = 0
            if self._queued:
                connection.execute(schema.trials.insert(), self._queued)
            if self._released:
                leases.release(connection, self.run_id, self._released)
            yield connection
            self._in_doubt = len(self._queued)
        self._queued, self._in_doubt, self._released = [], 0, set()

    def _add(self, connection: sa.Connection, table: sa.Table, record: Any, **more: Any) -> int:
        return insert(connection, table, run_id=self.run_id, **without_id(vars(record)), **more)


@repeated
def add_task(database: Database, target: Target, task: TaskRecord) -> int:
    """The task's id. Equal tasks share a row, across graphs and runs."""
    tasks = schema.tasks
    with database.write() as connection:
        add_target(connection, target)
        insert_if_new(connection, tasks, [{"target_key": target.key, **vars(task)}])
        same = sa.select(tasks.c.id, tasks.c.family, tasks.c.demands)
        same = same.filter_by(key=task.key, target_key=target.key)
        task_id, family, demands = connection.execute(same).one()
        known = tasks.update().filter_by(id=task_id)  # an earlier format may have left these out
        if task.family and family != task.family:
            connection.execute(known.values(family=task.family, sizes=task.sizes))
        if task.demands and not demands:
            connection.execute(known.values(demands=task.demands))
        return int(task_id)


def add_tasks(database: Database, target: Target, tasks: Sequence[TaskRecord]) -> int:
    """All or none. Returns how many were new."""
    with database.write(alone=True) as connection:
        add_target(connection, target)
        rows = [{"target_key": target.key, **vars(task)} for task in tasks]
        return insert_if_new(connection, schema.tasks, rows)


def _id_of(connection: sa.Connection, trial: dict[str, Any]) -> int | None:
    place = {name: trial[name] for name in ("task_id", "run_id", "created")}
    query = sa.select(sa.func.max(schema.trials.c.id)).select_from(schema.trials)
    found: int | None = connection.scalar(query.filter_by(**place))
    return found
