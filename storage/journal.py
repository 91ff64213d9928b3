"""Everything that a tuning run writes. Each call is one committed transaction."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from tunesmith.storage import schema
from tunesmith.storage.database import Database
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
        with database.write() as connection:
            self.run_id = _insert(connection, schema.runs, workload=workload)

    def add_task(self, target: Target, task: TaskRecord) -> int:
        return add_task(self.database, target, task)

    def add_trial(self, task_id: int, trial: TrialRecord) -> int:
        with self.database.write() as connection:
            return self._add(connection, schema.trials, trial, task_id=task_id)

    def add_decision(self, decision: DecisionRecord) -> DecisionRecord:
        with self.database.write() as connection:
            return replace(decision, id=self._add(connection, schema.decisions, decision))

    def publish(self, target: Target, plan: PlanRecord, sites: Sequence[SiteRecord]) -> None:
        with self.database.write() as connection:
            _add_target(connection, target)
            plan_id = self._add(connection, schema.plans, plan, target_key=target.key)
            if sites:
                rows = [{"plan_id": plan_id, **asdict(site)} for site in sites]
                connection.execute(schema.plan_sites.insert(), rows)

    def end(self, ending: str, seconds: float) -> None:
        with self.database.write() as connection:
            run = schema.runs.update().filter_by(id=self.run_id)
            connection.execute(run.values(ending=ending, seconds=seconds))

    def _add(self, connection: sa.Connection, table: sa.Table, record: Any, **more: Any) -> int:
        values = {name: value for name, value in vars(record).items() if name != "id"}
        return _insert(connection, table, run_id=self.run_id, **values, **more)


def add_task(database: Database, target: Target, task: TaskRecord) -> int:
    """The task's id. Equal tasks share a row, across graphs and runs."""
    tasks = schema.tasks
    with database.write() as connection:
        _add_target(connection, target)
        _insert_if_new(connection, tasks, target_key=target.key, **vars(task))
        same = sa.select(tasks.c.id).filter_by(key=task.key, target_key=target.key)
        return int(connection.execute(same).scalar_one())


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
