"""The pages of one run in one file, which needs no server and no network."""

import base64
import hashlib
from dataclasses import dataclass
from urllib.parse import parse_qsl

import sqlalchemy as sa

from tunesmith.dashboards import records, wording
from tunesmith.dashboards.reader import Reader
from tunesmith.dashboards.rendering import ASSETS, POLICY, Part, rendered
from tunesmith.dashboards.routes import VIEWS
from tunesmith.dashboards.view import Parameters, RequestError, Section, View, address
from tunesmith.storage.schema import benchmarks, now, runs

MOST_TASKS, MOST_ROWS = 100, 100  # so that a browser opens the file at once


@dataclass(frozen=True)
class Report:
    html: str
    subject: str
    pages: int


@dataclass(frozen=True)
class _InFile:
    """What a template needs to know of the file, in place of an address."""

    anchors: dict[str, str]
    is_served = False

    def link(self, wanted: str | None) -> str | None:
        return f"#{self.anchors[wanted]}" if wanted in self.anchors else None

    def part(self, section: Section) -> Part:
        count = section.rows.count
        place = f"The first {MOST_ROWS} of {count:,}. `tunesmith dashboard` has them all."
        return Part(section.rows.page(0, MOST_ROWS), place if count > MOST_ROWS else "")


def report(reader: Reader, run: int | None = None, benchmark: int | None = None) -> Report:
    """Of the latest tuning run, by default; or with none, of the latest benchmark run."""
    if not (run or benchmark):
        tuning = sa.select(sa.func.max(runs.c.id)).where(records.is_tuning(reader))
        run = reader.value(tuning)
    if not (run or benchmark) and reader.has(benchmarks):
        benchmark = reader.value(sa.select(sa.func.max(benchmarks.c.id)))
    if run:
        views, left_out = _of_run(reader, run)
    elif benchmark:
        views, left_out = _of_benchmark(reader, benchmark), 0
    else:
        raise RequestError(f"{reader.name} holds no run yet. Run `tunesmith tune SCRIPT` first.")
    first = next(iter(views.values()))
    subject = f"{first.kind}, {first.title}"
    anchors = {each: f"page-{place}" for place, each in enumerate(views)}
    if run:
        anchors[address("workload", name=first.title)] = anchors[[*views][1]]
    scripts = [ASSETS[name].read_text("utf-8") for name in ("plotly.js", "dashboard.js")]
    html = rendered(
        "report.html",
        subject=subject,
        views=views,
        at=_InFile(anchors),
        style=ASSETS["style.css"].read_text("utf-8"),
        scripts=scripts,
        policy=f"{POLICY}; script-src {' '.join(map(_digest, scripts))}",
        left_out=left_out and wording.counted(left_out, "more task"),
        made=wording.moment(now()),
    )
    return Report(html.decode(), subject, len(views))


def _view(reader: Reader, wanted: str) -> View:
    page, _, query = wanted.partition("?")
    return VIEWS[page](reader, Parameters(parse_qsl(query, keep_blank_values=True)))


def _with_choices(reader: Reader, page: str, parameter: str, **given: object) -> dict[str, View]:
    """A file has no lists to pick from, so each value gets a page of its own."""
    first = _view(reader, wanted := address(page, **given))
    views = {wanted: first}
    for choice in [*first.choices, *(c for each in first.sections for c in each.choices)]:
        for value in [*choice.options][1:] if choice.parameter == parameter else ():
            other = address(page, **given, **{parameter: value})
            views[other] = _view(reader, other)
    return views


def _of_run(reader: Reader, run: int) -> tuple[dict[str, View], int]:
    """With the number of tasks that it has no room for. The workload's largest come first."""
    own = _view(reader, address("run", id=run))
    workloads = _with_choices(reader, "workload", "target", name=own.title, run=run)
    tables = [view.downloads().get("sites", ()) for view in workloads.values()]
    rows = (row for table in [*tables, own.downloads()["tasks"]] for row in table)
    wanted = [*dict.fromkeys(address("task", id=row["task_id"]) for row in rows if row["task_id"])]
    tasks = {each: _view(reader, each) for each in wanted[:MOST_TASKS]}
    return {address("run", id=run): own, **workloads, **tasks}, len(wanted) - len(tasks)


def _of_benchmark(reader: Reader, number: int) -> dict[str, View]:
    views = _with_choices(reader, "benchmark", "direction", id=number)
    return views | {link: _view(reader, link) for link in next(iter(views.values())).links.values()}


def _digest(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
