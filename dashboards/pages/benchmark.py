"""One run of a suite: its providers across its shapes."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from tunesmith.dashboards import charts, columns, records, wording
from tunesmith.dashboards.measurements import (
    benchmarks_where,
    direction_of,
    links_of,
    measurements_where,
)
from tunesmith.dashboards.reader import Reader, Row
from tunesmith.dashboards.view import (
    Column,
    Fact,
    Figure,
    Listed,
    Parameters,
    RequestError,
    Section,
    Tone,
    View,
)
from tunesmith.storage.schema import benchmarks, measurements

_MOST_CASES = 200  # in the chart

Cases = dict[str, dict[str, Row]]  # measurements, by case and then by provider


class _Metric(NamedTuple):
    title: str
    show: Callable[[float], str]
    best: Callable[[list[float]], float]
    axis: Figure


_METRICS = {
    "seconds": _Metric("Time", wording.duration, min, charts.time_axis(type="log")),
    "gb_per_second": _Metric("GB/s", wording.number, max, charts.axis("GB/s", rangemode="tozero")),
    "tflops": _Metric("TFLOP/s", wording.number, max, charts.axis("TFLOP/s", rangemode="tozero")),
    "share_of_roofline": _Metric(
        "Roofline", wording.share, max, charts.axis(tickformat=".0%", rangemode="tozero")
    ),
    "peak_bytes": _Metric(
        "Peak memory", wording.size, min, charts.axis(exponentformat="SI", ticksuffix="B")
    ),
    "compile_seconds": _Metric("Compile", wording.duration, min, charts.time_axis()),
}


def benchmark_view(reader: Reader, parameters: Parameters) -> View:
    number = parameters.number("id")
    found = reader.has(benchmarks) and [*benchmarks_where(reader, benchmarks.c.id == number)]
    if not found:
        raise RequestError(f"There is no benchmark run {number}.")
    (run,), rows = found, [*measurements_where(reader, measurements.c.benchmark_id == number)]
    targets = records.target_options(records.targets_in(reader), (row["target"] for row in rows))
    state, failed = run["state"], run["failed"]
    facts = [
        Fact("state", "State", state, tone=columns.tone_of_state(state)),
        Fact("cases", "Cases", len({row["case"] for row in rows}), wording.whole),
        Fact("providers", "Providers", len({row["provider"] for row in rows}), wording.whole),
        Fact("failed", "Failed cells", failed, wording.whole, tone="bad" if failed else None),
        Fact("seconds", "Time", run["seconds"], wording.duration),
    ]
    about = [
        f"Started {wording.moment(run['started'])}",
        f"on {' and '.join(targets.values())}" if targets else None,
        run["label"] and f"labelled {run['label']}",
        run["commit"] and f"at commit {wording.commit(run['commit'])}",
    ]
    return View(
        f"Benchmark run #{number}",
        run["suite"],
        ", ".join(filter(None, about)) + ".",
        facts,
        [_providers(rows, targets, parameters), _everything(rows)],
        links_of(run["suite"]) if rows else {},
        is_live=state == records.UNKNOWN,
    )


def _providers(rows: list[Row], targets: dict[str, str], parameters: Parameters) -> Section:
    target = parameters.choice("target", "Target", targets)
    rows = [row for row in rows if row["target"] == target.chosen]
    direction = direction_of(parameters, {row["direction"] for row in rows})
    rows = [row for row in rows if row["direction"] == direction.chosen]
    known = {k: m.title for k, m in _METRICS.items() if k == "seconds" or any(r[k] for r in rows)}
    metric = parameters.choice("metric", "Show", known)
    cases: Cases = defaultdict(dict)
    for row in rows:
        cases[row["case"]][row["provider"]] = row
    providers = [*dict.fromkeys(row["provider"] for row in rows)]
    shown = [Column("case", "Case", style="name")]
    shown += [_column(provider, metric.chosen) for provider in providers]
    table = [
        {"case": case, **{f"of {name}": cells.get(name) for name in providers}, "cells": cells}
        for case, cells in cases.items()
    ]
    step = 1 + len(cases) // (_MOST_CASES + 1)
    part = f" The chart has one case in {step}." if step > 1 else ""
    return Section(
        "providers",
        "Providers across shapes",
        f"The best of each case is green. Times have 95% intervals.{part}",
        Listed(table),
        shown,
        [_chart(dict([*cases.items()][::step]), providers, metric.chosen)],
        choices=[target, direction, metric],
        complete=rows,
        if_empty="Nothing was measured.",
    )


def _column(provider: str, key: str) -> Column:
    metric = _METRICS[key]

    def show(cell: Row) -> str:
        if cell["status"] != "ok":
            return str(cell["status"])
        return wording.NOTHING if cell[key] is None else metric.show(cell[key])

    def tone(row: Row) -> Tone | None:
        cell, timed = row["cells"].get(provider), _timed(row["cells"])
        if cell and cell["status"] != "ok":
            return "bad"
        values = [each[key] for each in timed.values() if each[key] is not None]
        return "good" if cell and values[1:] and cell[key] == metric.best(values) else None

    def detail(row: Row) -> str | None:
        cell = row["cells"].get(provider)
        if cell and cell["status"] != "ok":
            return wording.shortened(cell["reason"] or "", 40)
        return columns.interval(cell) if cell and key == "seconds" else None

    return Column(f"of {provider}", provider, show, "number", tone=tone, detail=detail)


def _timed(cells: dict[str, Row]) -> dict[str, Row]:
    return {provider: cell for provider, cell in cells.items() if cell["status"] == "ok"}


def _chart(cases: Cases, providers: list[str], key: str) -> Figure:
    metric, series = _METRICS[key], []
    for place, provider in enumerate(providers):
        cells = [_timed(each).get(provider, {}) for each in cases.values()]
        values = [cell.get(key) for cell in cells]
        hovers = [
            [provider, case, metric.show(value) if value else ""]
            for case, value in zip(cases, values, strict=True)
        ]
        ends = [[cell.get(end) for cell in cells] for end in ("low_seconds", "high_seconds")]
        low, high = ends if key == "seconds" else ([], [])
        x, colour = [*range(len(cases))], charts.colour(place)
        series.append(charts.Series(provider, x, values, hovers, colour, low=low, high=high))
    return charts.plot(series, charts.named_axis(*_distinct([*cases])), metric.axis)


def _distinct(names: list[str]) -> tuple[str, list[str]]:
    """The words that all of them have, and what is left of each."""
    words = [name.split() for name in names]
    shared = [w for w in words[0] if all(w in each for each in words)] if words[1:] else []
    return " ".join(shared), [" ".join(w for w in each if w not in shared) for each in words]


def _everything(rows: list[Row]) -> Section:
    measured = [
        columns.number(key, metric.title, metric.show)
        for key, metric in _METRICS.items()
        if any(row[key] is not None for row in rows)
    ]
    shown = [
        columns.CASE,
        Column("provider", "Provider", style="name", detail=lambda row: row["reason"]),
        columns.state("status", "Status"),
        *measured,
    ]
    about = "A provider that fails or is wrong has its reason here."
    return Section("measurements", "Every measurement", about, Listed(rows), shown, page_size=10)
