"""A database as pandas frames, for notebooks. docs/dashboard.md describes the columns.

    from tunesmith.dashboards import frames
    frames.trials("plans.db", run=3).groupby("task").gain.max()

`db` is a path or a URL; by default, TUNESMITH_DB or the usual file. Nothing is written to it.
"""

from collections.abc import Iterable

import pandas as pd
import sqlalchemy as sa

from tunesmith.dashboards import records
from tunesmith.dashboards.measurements import measurements_where
from tunesmith.dashboards.reader import Place, Reader, Row
from tunesmith.storage import schema

__all__ = ["benchmarks", "decisions", "runs", "trials"]

_MOMENT = "datetime64[us, UTC]"


def _types(kind: str, names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), kind)


_RUNS = {
    **_types("int64", "run_id"),
    **_types("string", "workload state stage"),
    **_types(_MOMENT, "started"),
    **_types("int64", "trials"),
    **_types("Int64", "tasks tasks_done"),
    **_types("float64", "seconds best_gain"),
}
_OUTCOME = {
    **_types(_MOMENT, "created"),
    **_types("int64", "run_id task_id"),
    **_types("string", "task kind target device software variant rule"),
    **_types("object", "params"),
    **_types("float64", "seconds stock_seconds gain"),
}
_TRIALS = {
    **_types("int64", "trial_id"),
    **_OUTCOME,
    **_types("string", "stage status reason"),
    **_types("float64", "low_seconds high_seconds spread build_seconds"),
    **_types("Int64", "peak_bytes stock_peak_bytes"),
}
_DECISIONS = {
    **_types("int64", "decision_id"),
    **_OUTCOME,
    **_types("Int64", "trial_id"),
    **_types("bool", "search_finished stock_is_wrong"),
    **_types("string", "note"),
}
_BENCHMARKS = {
    **_types("int64", "benchmark_id"),
    **_types(_MOMENT, "started"),
    **_types("string", "suite label commit target device software case"),
    **_types("object", "parameters"),
    **_types("string", "direction provider status reason"),
    **_types("float64", "seconds low_seconds high_seconds gb_per_second tflops"),
    **_types("float64", "share_of_roofline compile_seconds"),
    **_types("Int64", "peak_bytes"),
}


def runs(db: Place = None) -> pd.DataFrame:
    """A row for each run."""
    return _frame(records.runs_where(Reader(db)), _RUNS)


def trials(db: Place = None, *, run: int | None = None, task: int | None = None) -> pd.DataFrame:
    """A row for each time that a candidate was checked and timed."""
    among = _equal(schema.trials, run_id=run, task_id=task)
    return _frame(records.trials_where(Reader(db), *among), _TRIALS)


def decisions(db: Place = None, *, run: int | None = None, task: int | None = None) -> pd.DataFrame:
    """A row for each time that a task's winner was settled. A task's last row is its latest."""
    among = _equal(schema.decisions, run_id=run, task_id=task)
    return _frame(records.decisions_where(Reader(db), *among), _DECISIONS)


def benchmarks(
    db: Place = None, *, suite: str | None = None, label: str | None = None
) -> pd.DataFrame:
    """A row for each provider on each case of each benchmark run."""
    reader, among = Reader(db), _equal(schema.benchmarks, suite=suite, label=label)
    rows = measurements_where(reader, *among) if reader.has(schema.benchmarks) else ()
    return _frame(rows, _BENCHMARKS)


def _equal(table: sa.Table, **values: int | str | None) -> list[records.Condition]:
    # A number taken from another frame is NumPy's, which no driver takes.
    given = {k: v if isinstance(v, str) else int(v) for k, v in values.items() if v is not None}
    return [table.c[name] == value for name, value in given.items()]


def _frame(rows: Iterable[Row], types: dict[str, str]) -> pd.DataFrame:
    values = [[row[name] for name in types] for row in rows]
    return pd.DataFrame(values, columns=[*types], dtype=object).astype(types)
