"""The suites that have been measured, and their runs."""

import sqlalchemy as sa

from tunesmith.dashboards import columns, wording
from tunesmith.dashboards.measurements import benchmarks_where
from tunesmith.dashboards.pages.start import BENCH, HINT
from tunesmith.dashboards.reader import Reader
from tunesmith.dashboards.view import Column, Listed, Parameters, Section, View, address
from tunesmith.storage.schema import benchmarks

_RUNS = (
    columns.reference("benchmark", "benchmark_id", "Run"),
    Column("suite", "Suite", style="name", link=columns.link_to("benchmark", "benchmark_id")),
    columns.LABEL,
    columns.COMMIT,
    columns.state("state", "State"),
    Column("started", "Started", wording.moment),
    columns.time("seconds", "Time"),
    columns.number("measurements", "Cells"),
    Column("failed", "Failed", wording.whole, "number", tone=columns.bad_if("failed")),
)


def _link(page: str, title: str, text: str) -> Column:
    return Column(
        "suite", title, lambda _: text, link=lambda row: address(page, suite=row["suite"])
    )


_SUITES = (
    Column("suite", "Suite", style="name", link=columns.link_to("benchmark", "latest_id")),
    columns.number("runs", "Runs"),
    Column("last_run", "Last run", wording.moment),
    _link("history", "Over time", "history"),
    _link("targets", "Across devices", "two targets"),
)


def benchmarks_view(reader: Reader, _: Parameters) -> View:
    other = benchmarks.alias()
    latest = sa.select(other.c.id).where(other.c.suite == benchmarks.c.suite)
    latest_id = latest.order_by(other.c.created.desc()).limit(1).label("latest_id")
    last_run = sa.func.max(benchmarks.c.created).label("last_run")
    query = sa.select(benchmarks.c.suite, sa.func.count().label("runs"), last_run, latest_id)
    query = query.group_by(benchmarks.c.suite).order_by(last_run.desc())
    if not (suites := reader.rows(query) if reader.has(benchmarks) else []):
        return View(
            "Benchmarks", "Nothing has been measured yet", HINT, commands=BENCH, is_live=True
        )
    sections = [
        Section(
            "suites", "Suites", "A suite's name leads to its latest run.", Listed(suites), _SUITES
        ),
        Section("runs", "Runs", "The latest first.", benchmarks_where(reader), _RUNS),
    ]
    return View("Benchmarks", "How fast, and against what", sections=sections)
