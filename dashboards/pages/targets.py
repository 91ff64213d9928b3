"""A suite's latest measurements on two targets, side by side."""

from tunesmith.dashboards import charts, wording
from tunesmith.dashboards.changes import change_columns, change_row, ratio_interval, ratio_row
from tunesmith.dashboards.comparison import compare
from tunesmith.dashboards.measurements import NONE_FINISHED, links_of, targets_of
from tunesmith.dashboards.reader import Reader, Row
from tunesmith.dashboards.view import Fact, Figure, Listed, Parameters, Section, View
from tunesmith.storage.benchmarks import IS_FINISHED, latest_measurements
from tunesmith.storage.schema import benchmarks, measurements

_KIND = "Two targets side by side"
_ELSEWHERE = {
    "tunesmith bench suite.py": "On another device, or with other versions, into this database.",
    "tunesmith import other.db": "Brings in the runs of another database.",
}
# `compare` speaks of a before and an after.
_VERDICTS = {
    "slower": "A is faster",
    "faster": "B is faster",
    "broken": "fails on B",
    "fixed": "fails on A",
    "failing": "fails on both",
    "added": "only on B",
    "removed": "only on A",
}


def targets_view(reader: Reader, parameters: Parameters) -> View:
    suite = parameters.text("suite")
    if not (targets := targets_of(reader, suite)):
        return View(_KIND, suite, NONE_FINISHED)
    links = {title: link for title, link in links_of(suite).items() if title != _KIND}
    if len(targets) < 2:
        about = f"It has finished a run only on {next(iter(targets.values()))}. To add a target:"
        return View(_KIND, suite, about, links=links, commands=_ELSEWHERE)
    a = parameters.choice("a", "A", targets)
    b = parameters.choice("b", "B", {key: targets[key] for key in targets if key != a.chosen})
    own, target = (benchmarks.c.suite == suite) & IS_FINISHED, measurements.c.target_key
    on_a, on_b = (latest_measurements(reader, own, target == side.chosen) for side in (a, b))
    found = compare(on_a, on_b)
    rows = [
        change_row(change) | {"verdict": _VERDICTS.get(change.verdict, change.verdict)}
        for change in found.changes
    ]
    mean, verdicts = ratio_row(found.mean), [change.verdict for change in found.changes]
    facts = [
        Fact("ratio", "B's time over A's", mean["ratio"], wording.times, ratio_interval(mean)),
        Fact("faster_on_a", "Cells faster on A", verdicts.count("slower"), wording.whole),
        Fact("faster_on_b", "Cells faster on B", verdicts.count("faster"), wording.whole),
    ]
    section = Section(
        "cells",
        "Cell by cell",
        "Each cell's latest measurement in a finished run. The chart has those that differ most, "
        "each on a scale of its own.",
        Listed(rows),
        change_columns("A", "B"),
        [_chart(timed)] if (timed := [row for row in rows if row["ratio"]]) else [],
    )
    about = f"A is {targets[a.chosen]}. B is {targets[b.chosen]}."
    return View(_KIND, suite, about, facts, [section], links, [a, b])


def _chart(rows: list[Row]) -> Figure:
    rows = sorted(rows, key=lambda row: min(row["ratio"], 1 / row["ratio"]))[: charts.MOST_BARS]
    groups = [
        charts.Bars("A", [row["before_seconds"] for row in rows], charts.PALETTE[1]),
        charts.Bars("B", [row["after_seconds"] for row in rows]),
    ]
    labels = [f"{row['provider']}: {row['case']}, {row['direction']}" for row in rows]
    return charts.bars(labels, groups, wording.duration, scale="by row")
