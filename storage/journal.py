"""Everything that a tuning run writes. Each call but `queue_trial` commits."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from tunesmith.storage import schema
from tunesmith.storage.database import Database
from tunesmith.storage.errors import StorageError
from tunesmith.storage.records import (
    DecisionRecord,
    PlanRecord,
    SiteRecord,
    Target,
    TaskRecord,
    TrialRecord,
)


class Journal:
    """The record of one run."""

    def __init__(self, database: Database, workload: str) -> None:
        self.database = database
        self._queued: list[dict[str, Any]] = []
        with database.write() as connection:
            self.run_id = _insert(connection, schema.runs, workload=workload)

    def add_task(self, target: Target, task: TaskRecord) -> int:
        return add_task(self.database, target, task)

    def add_trial(self, task_id: int, trial: TrialRecord) -> int:
        with self._write() as connection:
            return self._add(connection, schema.trials, trial, task_id=task_id)

    def queue_trial(self, task_id: int, trial: TrialRecord) -> int:
        """It is committed with the next write. Returns how many are waiting."""
        self._queued.append({**vars(trial), "task_id": task_id, "run_id": self.run_id})
        return len(self._queued)

    def try_to_commit(self) -> None:
        """If it fails, the trials stay queued, and the next write reports the fault."""
        if self._queued:
            with suppress(StorageError), self._write():
                pass

    def add_decision(self, decision: DecisionRecord) -> DecisionRecord:
        with self._write() as connection:
            return replace(decision, id=self._add(connection, schema.decisions, decision))

    def publish(self, target: Target, plan: PlanRecord, sites: Sequence[SiteRecord]) -> None:
        with self._write() as connection:
            _add_target(connection, target)
            plan_id = self._add(connection, schema.plans, plan, target_key=target.key)
            if sites:
                rows = [{"plan_id": plan_id, **asdict(site)} for site in sites]
                connection.execute(schema.plan_sites.insert(), rows)

    def end(self, ending: str, seconds: float, spent: Any = None) -> None:
        with self._write() as connection:
            run = schema.runs.update().filter_by(id=self.run_id)
            connection.execute(run.values(ending=ending, seconds=seconds, spent=spent))

    @contextmanager
    def _write(self) -> Iterator[sa.Connection]:
        with self.database.write() as connection:
            if self._queued:
                connection.execute(schema.trials.insert(), self._queued)
            yield connection
        self._queued = []

    def _add(self, connection: sa.Connection, table: sa.Table, record: Any, **more: Any) -> int:
        values = {name: value for name, value in vars(record).items() if name != "id"}
        return _insert(connection, table, run_id=self.run_id, **values, **more)


def add_task(database: Database, target: Target, task: TaskRecord) -> int:
    """The task's id. Equal tasks share a row, across graphs and runs."""
    tasks = schema.tasks
    with database.write() as connection:
        _add_target(connection, target)
        _insert_if_new(connection, tasks, target_key=target.key, **vars(task))
        same = sa.select(tasks.c.id, tasks.c.family).filter_by(key=task.key, target_key=target.key)
        task_id, family = connection.execute(same).one()
        if task.family and family != task.family:  # it was stored before it had one
            known = tasks.update().filter_by(id=task_id)
            connection.execute(known.values(family=task.family, sizes=task.sizes))
        return int(task_id)


def add_tasks(database: Database, target: Target, tasks: Sequence[TaskRecord]) -> int:
    """All or none. Returns how many were new."""
    count = sa.select(sa.func.count()).where(schema.tasks.c.target_key == target.key)
    with database.write() as connection:
        _add_target(connection, target)
        before = connection.execute(count).scalar_one()
        for task in tasks:
            _insert_if_new(connection, schema.tasks, target_key=target.key, **vars(task))
        return connection.execute(count).scalar_one() - before


def _add_target(connection: sa.Connection, target: Target) -> None:
    _insert_if_new(connection, schema.targets, key=target.key, description=target.to_json())


def _insert(connection: sa.Connection, table: sa.Table, **values: Any) -> int:
    key = connection.execute(table.insert(), values).inserted_primary_key
    assert key is not None
    return int(key[0])


def _insert_if_new(connection: sa.Connection, table: sa.Table, **values: Any) -> None:
    on_sqlite = connection.dialect.name == "sqlite"
    insert = sqlite.insert(table) if on_sqlite else postgresql.insert(table)
    connection.execute(insert.on_conflict_do_nothing(), values)
