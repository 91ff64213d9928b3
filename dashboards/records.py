"""Runs, trials and decisions as flat rows, for pages and for frames alike."""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from types import SimpleNamespace
from typing import Any

import sqlalchemy as sa

from tunesmith.dashboards import wording
from tunesmith.dashboards.intervals import median_interval
from tunesmith.dashboards.reader import Reader, Row, Stored
from tunesmith.storage import leases
from tunesmith.storage.ceilings import CEILING
from tunesmith.storage.forms import having, text
from tunesmith.storage.schema import decisions, plans, runs, targets, tasks, trials

Condition = sa.ColumnElement[bool]

RUNNING, UNKNOWN = "running", "running or killed"  # with no heartbeat, nothing tells them apart
IS_REJECTED = trials.c.status != "ok"
TRIALS_MADE = sa.select(sa.func.count()).where(trials.c.run_id == runs.c.id).label("trials")


def targets_in(reader: Reader) -> dict[str, Row]:
    """The columns that name each target, by its key."""
    rows = reader.rows(sa.select(targets))
    return {row["key"]: {"target": row["key"], **_described(row["description"])} for row in rows}


def _described(target: Row) -> Row:
    return {"device": wording.device(target), "software": wording.software(target)}


def target_named(known: dict[str, Row], key: str) -> Row:
    """A run names its targets before it has stored them."""
    return known.get(key) or {"target": key, "device": "not known yet", "software": ""}


def target_title(named: Row) -> str:
    return ", ".join(filter(None, [named["device"], named["software"]]))


def target_options(known: dict[str, Row], keys: Iterable[str]) -> dict[str, str]:
    """Titles by key. Those that differ only in rarer settings show their keys."""
    titles = {key: target_title(target_named(known, key)) for key in keys}
    uses = Counter(titles.values())
    return {key: title + f" ({key[:8]})" * (uses[title] > 1) for key, title in titles.items()}


def tasks_among(reader: Reader, ids: Iterable[int]) -> dict[int, Row]:
    """The columns that name each task, by its id."""
    named = tasks.c.label.label("task"), tasks.c.kind, tasks.c.target_key.label("target")
    query = sa.select(tasks.c.id.label("task_id"), *named, targets.c.description).join(targets)
    rows = reader.rows_among(query, tasks.c.id, ids)
    return {row["task_id"]: row | _described(row.pop("description")) for row in rows}


def is_tuning(reader: Reader) -> Condition:
    """Revoking and profiling are runs too."""
    has_graphs = reader.column(runs.c.graphs).is_not(None)
    return (
        has_graphs
        | sa.exists().where(decisions.c.run_id == runs.c.id)
        | sa.exists().where(plans.c.run_id == runs.c.id, plans.c.searched.is_not(None))
    )


def runs_where(reader: Reader, *conditions: Condition) -> Stored:
    query = reader.select(runs).add_columns(TRIALS_MADE, leases.NOW.label("now"))
    return Stored(reader, query.where(*conditions), runs.c.id, lambda rows: [*map(_run, rows)])


def is_any_running(reader: Reader, *conditions: Condition) -> bool:
    signs = (reader.column(each) for each in runs.c["ending", "heartbeat", "process"])
    unended = sa.select(*signs, leases.NOW.label("now")).where(runs.c.ending.is_(None), *conditions)
    return RUNNING in map(_state, reader.rows(unended))


def _run(row: Row) -> Row:
    progress = row["progress"] or {}
    return {
        "run_id": row["id"],
        "workload": row["workload"],
        "started": row["created"],
        "state": _state(row),
        "stage": None if row["ending"] else progress.get("stage"),
        "seconds": seconds_of(row),
        "trials": row["trials"],
        "tasks": progress.get("tasks"),
        "tasks_done": progress.get("tasks_done"),
        "best_gain": progress.get("best_gain"),
    }


def seconds_of(run: Row) -> float | None:
    """Until its last heartbeat, if it has not ended."""
    so_far: float = sum((run["spent"] or {}).get("stages", {}).values())
    return run["seconds"] or so_far or None


def _state(row: Row) -> str:
    if row["ending"]:
        return str(row["ending"])
    if not row["heartbeat"]:
        return UNKNOWN
    run: Any = SimpleNamespace(**row)
    return RUNNING if leases.is_alive(run, row["now"]) else "killed"


def trials_where(reader: Reader, *conditions: Condition, count: int | None = None) -> Stored:
    query = reader.select(trials).where(*conditions)
    return Stored(reader, query, trials.c.id, partial(_trials, reader), count)


def _trials(reader: Reader, rows: list[Row]) -> list[Row]:
    named = tasks_among(reader, (row["task_id"] for row in rows))
    return [
        {
            "trial_id": row["id"],
            **_outcome(row, named),
            **{name: row[name] for name in _OF_A_TRIAL},
            **_interval(row["samples"]),
        }
        for row in rows
    ]


_OF_A_TRIAL = (
    *("stage", "status", "reason", "spread"),
    *("peak_bytes", "stock_peak_bytes", "build_seconds"),
)


def decisions_where(reader: Reader, *conditions: Condition) -> Stored:
    query = sa.select(decisions).where(*conditions)
    return Stored(reader, query, decisions.c.id, partial(_decisions, reader))


def _decisions(reader: Reader, rows: list[Row]) -> list[Row]:
    named = tasks_among(reader, (row["task_id"] for row in rows))
    return [
        {
            "decision_id": row["id"],
            **_outcome(row, named),
            "trial_id": row["trial_id"],
            "search_finished": row["searched"] is not None,
            "stock_is_wrong": row["stock_is_wrong"],
            "note": row["note"],
        }
        for row in rows
    ]


def _outcome(row: Row, named: dict[int, Row]) -> Row:
    """What trials and decisions both have."""
    stored, task = row["variant"], named[row["task_id"]]
    is_variant = having(name=text, params=having())(stored)
    return {
        "created": row["created"],
        "run_id": row["run_id"],
        **task,
        "variant": "one byte or FLOP" if task["kind"] == CEILING else wording.variant(stored),
        "rule": stored.get("name") if is_variant else None,
        "params": stored["params"] if is_variant else {},
        "seconds": row["seconds"],
        "stock_seconds": row["stock_seconds"],
        "gain": wording.ratio(row["stock_seconds"], row["seconds"]),
    }


def _interval(samples: list[float] | None) -> Row:
    low, high = median_interval(samples or []) or (None, None)
    return {"low_seconds": low, "high_seconds": high}
