"""Runs' claims on work. A claim lasts for as long as its run is alive."""

import os
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import psutil
import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles

from tunesmith.storage.columns import Moment
from tunesmith.storage.inserts import insert_if_new
from tunesmith.storage.schema import leases, runs

LAPSE = 20.0  # seconds without a heartbeat, after which a run counts as dead


class _Now(sa.sql.expression.FunctionElement[datetime]):
    type, inherit_cache = Moment(), True


@compiles(_Now)
def _spelled(_: _Now, compiler: Any, **__: Any) -> str:
    # PostgreSQL's now() is when the transaction began, before its wait for the lock.
    return "CURRENT_TIMESTAMP" if compiler.dialect.name == "sqlite" else "clock_timestamp()"


NOW = _Now()  # the database's own clock, since hosts' clocks differ


def this_process() -> dict[str, Any]:
    """Lets another on the same machine see at once that it has gone."""
    return {"machine": _machine(), "pid": os.getpid()}


def is_alive(run: Any, now: datetime) -> bool:
    """Of a row of `runs`."""
    if run.ending or not run.heartbeat or now - run.heartbeat > timedelta(seconds=LAPSE):
        return False
    process = run.process or {}
    if not process.get("machine") or process["machine"] != _machine():
        return True
    try:
        return psutil.Process(process["pid"]).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:  # a host may hide other users' processes, but not from a signal
        return psutil.pid_exists(process["pid"])


def take(connection: sa.Connection, run_id: int, keys: Collection[str]) -> set[str]:
    """Returns those that the run now holds. The transaction must be `alone`."""
    held = sa.select(leases.c.key, runs.c.id, runs.c.ending, runs.c.heartbeat, runs.c.process)
    held = held.add_columns(NOW.label("now")).join_from(leases, runs)
    others = connection.execute(held.where(leases.c.key.in_(keys), runs.c.id != run_id)).all()
    here = this_process()  # it runs one job at a time, so any other of its own is over
    kept = {row.key for row in others if row.process != here and is_alive(row, row.now)}
    free = set(keys) - kept
    if lapsed := free & {row.key for row in others}:
        connection.execute(leases.delete().where(leases.c.key.in_(lapsed)))
    insert_if_new(connection, leases, [{"key": key, "run_id": run_id} for key in free])
    if free:  # it may have been silent itself
        connection.execute(runs.update().filter_by(id=run_id).values(heartbeat=NOW))
    return free


def release(connection: sa.Connection, run_id: int, keys: Collection[str] | None = None) -> None:
    """All of the run's, by default."""
    own = leases.delete().filter_by(run_id=run_id)
    connection.execute(own if keys is None else own.where(leases.c.key.in_(keys)))


def _machine() -> str | None:
    """Equal where process ids mean the same."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {os.readlink('/proc/self/ns/pid')}"
    return None
