"""A suite on one target over time, with its regressions marked."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import sqlalchemy as sa

from tunesmith.dashboards import charts, columns, wording
from tunesmith.dashboards.changes import change_columns, change_row, ratio_column, ratio_row
from tunesmith.dashboards.comparison import THRESHOLD, Comparison, compare
from tunesmith.dashboards.measurements import NONE_FINISHED, direction_of, links_of, targets_of
from tunesmith.dashboards.reader import Query, Reader, Row
from tunesmith.dashboards.view import Column, Figure, Listed, Parameters, Section, View
from tunesmith.storage.benchmarks import IS_FINISHED
from tunesmith.storage.schema import benchmarks, measurements

_KIND = "Benchmark history"
_MOST_RUNS, _MOST_CELLS = 30, 1200  # on a page; comparing takes time for each cell
_RUN = columns.reference("benchmark", "benchmark_id", "Run")
_COLUMNS = (
    _RUN,
    Column("started", "Started", wording.moment),
    columns.LABEL,
    columns.COMMIT,
    ratio_column("Time against the run before"),
    Column(
        "regressions", "Regressions", wording.whole, "number", tone=columns.bad_if("regressions")
    ),
)


@dataclass(frozen=True)
class _Entry:
    run: Row
    cells: list[Row]
    comparison: Comparison  # with the run before

    @cached_property
    def row(self) -> Row:
        regressions = len(self.comparison.regressions)
        return self.run | ratio_row(self.comparison.mean) | {"regressions": regressions}

    @property
    def regressions(self) -> list[Row]:
        return [self.run | change_row(change) for change in self.comparison.regressions]


class _History:
    """Finished runs, the latest first: by time, as an imported one has a later id than its age."""

    def __init__(self, reader: Reader, suite: str, target: str) -> None:
        self._reader, self._target = reader, target
        own = measurements.c.benchmark_id == benchmarks.c.id, measurements.c.target_key == target
        query = sa.select(
            benchmarks.c.id.label("benchmark_id"),
            benchmarks.c.created.label("started"),
            benchmarks.c.label,
            benchmarks.c.git_commit.label("commit"),
            sa.select(sa.func.count()).where(*own).label("cells"),
        ).where(benchmarks.c.suite == suite, IS_FINISHED, sa.exists().where(*own))
        self._runs = reader.rows(
            query.order_by(benchmarks.c.created.desc(), benchmarks.c.id.desc())
        )
        self._entries: dict[tuple[int, int], list[_Entry]] = {}
        self.count = len(self._runs)
        fitting = _MOST_CELLS // max(run["cells"] for run in self._runs)
        self.page_size = max(2, min(_MOST_RUNS, fitting))

    def entries(self, offset: int, limit: int) -> list[_Entry]:
        if (offset, limit) not in self._entries:
            runs = self._runs[offset : offset + limit + 1]
            cells = [self._cells(run, sa.select(measurements)) for run in runs]
            triples = zip(runs[:limit], cells, [*cells[1:], []], strict=False)
            made = [_Entry(run, own, compare(before, own)) for run, own, before in triples]
            self._entries = {(offset, limit): made}
        return self._entries[offset, limit]

    def earlier(self, offset: int) -> list[_Entry]:
        """Those that the chart of a page has room for beyond it. They are not compared."""
        times = sa.select(
            *measurements.c["case_name", "direction", "provider", "status", "seconds"]
        )
        runs = self._runs[offset + self.page_size : offset + _MOST_RUNS]
        return [_Entry(run, self._cells(run, times), compare([], [])) for run in runs]

    def _cells(self, run: Row, query: Query) -> list[Row]:
        own = query.filter_by(benchmark_id=run["benchmark_id"], target_key=self._target)
        return self._reader.rows(own.order_by(measurements.c.id))

    def every_entry(self) -> Iterator[_Entry]:
        for offset in range(0, self.count, self.page_size):
            yield from self.entries(offset, self.page_size)

    def page(self, offset: int, limit: int) -> list[Row]:
        return [entry.row for entry in self.entries(offset, limit)]

    def __iter__(self) -> Iterator[Row]:
        return (entry.row for entry in self.every_entry())


def history_view(reader: Reader, parameters: Parameters) -> View:
    suite = parameters.text("suite")
    if not (targets := targets_of(reader, suite)):
        return View(_KIND, suite, NONE_FINISHED)
    target = parameters.choice("target", "Target", targets)
    history = _History(reader, suite, target.chosen)
    offset = parameters.offset("history", history.count, history.page_size)
    entries = history.entries(offset, history.page_size)
    cells = [cell for entry in entries for cell in entry.cells]
    direction = direction_of(parameters, {cell["direction"] for cell in cells})
    names = {c["case_name"]: c["case_name"] for c in cells if c["direction"] == direction.chosen}
    case = parameters.choice("case", "Case", {"": "all, as a geometric mean", **names})
    earlier = history.earlier(offset)
    figure = _chart([*entries, *earlier][::-1], direction.chosen, case.chosen)
    shaded = " Shaded runs are checked on the table's later pages." if earlier else ""
    sections = [
        Section(
            "history",
            "Time, run by run",
            f"A cross marks a regression: a cell that broke, or is over {THRESHOLD:.0%} slower "
            f"than in the run before by more than noise explains.{shaded}",
            history,
            _COLUMNS,
            [charts.shaded(figure, len(earlier))],
            choices=[direction, case],
            page_size=history.page_size,
        ),
        Section(
            "regressions",
            "Regressions",
            "Of the runs in the table above.",
            Listed([row for entry in entries for row in entry.regressions]),
            [_RUN, *change_columns("Before", "After")],
            complete=(row for entry in history.every_entry() for row in entry.regressions),
            if_empty="None.",
        ),
    ]
    about = f"{wording.counted(history.count, 'finished run')} on {target.options[target.chosen]}."
    links = {title: link for title, link in links_of(suite).items() if title != "History"}
    return View(_KIND, suite, about, (), sections, links, [target])


def _chart(entries: list[_Entry], direction: str, case: str) -> Figure:
    def is_shown(case_name: str, its_direction: str) -> bool:
        return its_direction == direction and case in ("", case_name)

    shown = [
        [c for c in each.cells if is_shown(c["case_name"], c["direction"])] for each in entries
    ]
    names = [f"#{each.run['benchmark_id']} {each.run['label'] or ''}".strip() for each in entries]
    series, marks = [], []
    providers = dict.fromkeys(cell["provider"] for run in shown for cell in run)
    times = {provider: [_times(run, provider) for run in shown] for provider in providers}
    # Or one that fails on the largest case would look the fastest.
    latest = [set(runs[-1]) for runs in times.values() if runs[-1]]
    common = set.intersection(*latest) if latest else set()
    for place, provider in enumerate(providers):
        levels = _levels(times[provider], common)
        hovers = [
            [provider, name, wording.duration(level or 0)]
            for name, level in zip(names, levels, strict=True)
        ]
        series.append(
            charts.Series(provider, [*range(len(names))], levels, hovers, charts.colour(place))
        )
        for at, entry in enumerate(entries):
            if own := [
                each
                for each in entry.comparison.regressions
                if each.provider == provider and is_shown(each.case_name, each.direction)
            ]:
                lines = [
                    f"{provider} in {names[at]}",
                    *(f"{c.verdict}: {c.case_name}" for c in own[:5]),
                ]
                marks.append((at, levels[at] or own[0].before_seconds, lines))
    if marks:
        x, y, lines_of = map(list, zip(*marks, strict=True))
        series.append(charts.Series("Regression", x, y, lines_of, charts.RED, "crosses"))
    return charts.plot(series, charts.named_axis("run", names), charts.time_axis(type="log"))


def _times(cells: list[Row], provider: str) -> dict[str, float]:
    timed = (cell for cell in cells if cell["status"] == "ok" and cell["seconds"])
    return {cell["case_name"]: cell["seconds"] for cell in timed if cell["provider"] == provider}


def _levels(runs: list[dict[str, float]], common: set[str]) -> list[float | None]:
    """Geometric means, chained back from the latest, so that a change of cases moves nothing."""
    levels: list[float | None] = []
    later: dict[str, float] = {}
    level = 0.0
    for times in reversed(runs):
        if shared := times.keys() & later.keys():
            level *= statistics.geometric_mean([times[case] / later[case] for case in shared])
        elif times:
            level = statistics.geometric_mean(
                [times[case] for case in common & times.keys() or times]
            )
        levels.append(level if times else None)
        later = times or later
    return levels[::-1]
