"""A run's results, as JSON and as a table. Neither needs torch."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from tunesmith.report.tables import table
from tunesmith.report.units import counted, duration, gain, times
from tunesmith.storage.benchmarks import benchmarked_targets, latest_measurements, runs_where
from tunesmith.storage.database import Database
from tunesmith.storage.schema import benchmarks

Row = Mapping[str, Any]

_NAMES = ("case", "direction", "provider")
_FIGURES = ("time", "95%", "gain", "GB/s", "TFLOP/s", "roofline", "peak", "compile")
_OF_THE_RUN = ("id", "benchmark_id", "suite", "label", "git_commit")


def results_of(database: Database, run_id: int) -> dict[str, Any]:
    (run,) = runs_where(database, benchmarks.c.id == run_id)
    rows = latest_measurements(database, benchmarks.c.id == run_id)
    target = benchmarked_targets(database)[rows[0]["target_key"]] if rows else None
    return {**run, "target": target, "measurements": [*map(_with_rates, rows)]}


def _with_rates(row: Row) -> dict[str, Any]:
    def per_second(column: str, unit: float) -> float | None:
        return row[column] / row["seconds"] / unit if row[column] and row["seconds"] else None

    return {name: value for name, value in row.items() if name not in _OF_THE_RUN} | {
        "gb_per_second": per_second("bytes", 1e9),
        "tflops_per_second": per_second("flops", 1e12),
        "roofline_share": per_second("floor_seconds", 1),
    }


def results_view(results: Row) -> RenderableType:
    rows = results["measurements"]
    made = table([*_NAMES, *_FIGURES], _lines(rows))
    for column in made.columns[len(_NAMES) :]:
        column.justify, column.no_wrap = "right", True
    notes = (
        Text(f"  {row['case_name']}, {row['direction']}, {row['provider']}: {row['reason']}")
        for row in rows
        if row["reason"]
    )
    timed = sum(row["status"] == "ok" for row in rows)
    target, label = results["target"], results["label"]
    ending = (
        f"Run {results['id']}{f' ({label})' if label else ''} {results['ending']} after "
        f"{duration(results['seconds'])}: {timed} of {counted(len(rows), 'cell')} timed"
        + (f" on {target['model']}, torch {target['torch']}." if target else ".")
    )
    return Group(made, *notes, Text(ending))


def _lines(rows: list[Row]) -> Iterator[list[str]]:
    """A gain is over the first provider of the case that has a time."""
    places = {case: at for at, case in enumerate(dict.fromkeys(map(_case, rows)))}
    for case, cells in groupby(sorted(rows, key=lambda row: places[_case(row)]), _case):
        first = None
        for at, row in enumerate(cells):
            first = first or row["seconds"]
            figures = _figures(row, first) if row["seconds"] else [row["status"].upper()]
            yield [*(("", "") if at else case), row["provider"], *figures]


def _case(row: Row) -> tuple[str, str]:
    return row["case_name"], row["direction"]


def _figures(row: Row, first: float) -> list[str]:
    def shown(value: float | None, form: str) -> str:
        return form.format(value) if value else "-"

    peak = row["peak_bytes"]
    return [
        duration(row["seconds"]),
        shown(row["high_seconds"] and row["high_seconds"] / row["seconds"] - 1, "±{:.1%}"),
        times(gain(first, row["seconds"])),
        shown(row["gb_per_second"], "{:,.1f}"),
        shown(row["tflops_per_second"], "{:.3g}"),
        shown(row["roofline_share"], "{:.0%}"),
        shown(peak and peak / 1e6, "{:,.1f} MB"),
        duration(row["compile_seconds"]),
    ]
