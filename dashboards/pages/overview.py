"""What tuning has gained, by workload and device, and what it cost."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import sqlalchemy as sa

from tunesmith.dashboards import charts, columns, records, wording
from tunesmith.dashboards.gains import Place, Step, steps_of
from tunesmith.dashboards.misses import misses_section
from tunesmith.dashboards.pages.start import start_view
from tunesmith.dashboards.reader import Reader, Row
from tunesmith.dashboards.view import Fact, Figure, Parameters, Section, View
from tunesmith.storage.schema import benchmarks, plans, runs

_PAGE = 25  # workloads
_COLUMNS = (
    columns.WORKLOAD,
    columns.DEVICE,
    *columns.STOCK_AND_TUNED,
    columns.time("tuning_seconds", "Tuning time"),
    columns.number("trials", "Trials"),
    columns.number("steps_to_pay_back", "Pays back in", lambda n: wording.counted(n, "step")),
)


def overview(reader: Reader, _: Parameters) -> View:
    all_runs, missed = records.runs_where(reader), misses_section(reader)
    if not (all_runs.count or missed.rows.count):
        has_benchmarks = reader.has(benchmarks) and reader.first(sa.select(benchmarks.c.id))
        return start_view({"See the benchmarks": "benchmarks"} if has_benchmarks else {})
    workloads = _Workloads(reader)
    timed = [row for row in workloads.latest if row["gain"]]
    best = max(timed, key=lambda row: row["gain"], default={})
    among = "" if workloads.count <= _PAGE else f", of the latest {_PAGE}"
    facts = [
        columns.gain_fact("best_gain", f"Best gain{among}", best.get("gain"), best.get("workload")),
        Fact("workloads", "Workloads", workloads.count, wording.whole),
        Fact("runs", "Runs", all_runs.count, wording.whole),
        Fact(
            "tuning_seconds",
            "Tuning time",
            reader.value(sa.select(sa.func.sum(runs.c.seconds))),
            wording.duration,
            "of the runs that have ended",
        ),
    ]
    sections = [
        Section(
            "workloads",
            "Gain by workload",
            "The compiled part of one step, with stock torch.compile and with the plans in force.",
            workloads,
            _COLUMNS,
            [_gains_chart(timed[: charts.MOST_BARS])] if timed else [],
            page_size=_PAGE,
        ),
        Section("runs", "Runs", "The latest first.", all_runs, columns.RUNS, page_size=10),
        missed,
    ]
    is_live = records.is_any_running(reader)
    return View("Overview", "What tuning has gained", "", facts, sections, is_live=is_live)


def _gains_chart(rows: list[Row]) -> Figure:
    rows = sorted(rows, key=lambda row: -row["gain"])
    labels = [f"{wording.times(row['gain'])} {row['workload']} on {row['device']}" for row in rows]
    groups = charts.stock_and_tuned(
        *([row[key] for row in rows] for key in ("stock_seconds", "seconds"))
    )
    return charts.bars(labels, groups, wording.duration, scale="by row")


class _Workloads:
    """A row for each workload and target. Pages are of workloads, the latest to run first."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._targets = reader, records.targets_in(reader)
        names = sa.select(runs.c.workload).group_by(runs.c.workload)
        names = names.where(records.is_tuning(reader))
        latest_first = reader.rows(names.order_by(sa.func.max(runs.c.id).desc()))
        self._names = [row["workload"] for row in latest_first]
        self.count = len(self._names)

    @cached_property
    def latest(self) -> list[Row]:
        return self._rows(self._names[:_PAGE])

    def page(self, offset: int, limit: int) -> list[Row]:
        is_latest = (offset, limit) == (0, _PAGE)
        return self.latest if is_latest else self._rows(self._names[offset : offset + limit])

    def __iter__(self) -> Iterator[Row]:
        for offset in range(0, self.count, _PAGE):
            yield from self.page(offset, _PAGE)

    def _rows(self, names: list[str]) -> list[Row]:
        steps = sorted(steps_of(self._reader, names), key=lambda step: names.index(step.workload))
        runs_at = self._runs_at(steps)
        return [self._row(step, runs_at[step.workload, step.target]) for step in steps]

    def _runs_at(self, steps: list[Step]) -> dict[Place, list[Row]]:
        """A run counts where it published plans; one that has none, for the first target."""
        reader, first = self._reader, {step.workload: step.target for step in steps[::-1]}
        own = runs.c.workload.in_(first)
        published = sa.select(plans.c.run_id, plans.c.target_key).join(runs).where(own)
        targets = defaultdict(list)
        for row in reader.rows(published.distinct()):
            targets[row["run_id"]].append(row["target_key"])
        spent = sa.case((runs.c.seconds.is_(None), reader.column(runs.c.spent))).label("spent")
        cost = sa.select(runs.c.id, runs.c.workload, runs.c.seconds, spent, records.TRIALS_MADE)
        found = defaultdict(list)
        for run in reader.rows(cost.where(own)):
            for target in targets[run["id"]] or [first[run["workload"]]]:
                found[run["workload"], target].append(run)
        return found

    def _row(self, step: Step, its_runs: list[Row]) -> Row:
        times, cost = step.times, sum(records.seconds_of(run) or 0 for run in its_runs)
        saving = (times["stock_seconds"] or 0) - (times["seconds"] or 0)
        return {
            "workload": step.workload,
            **records.target_named(self._targets, step.target),
            **times,
            "graphs": len(step.graphs),
            "runs": len(its_runs),
            "tuning_seconds": cost,
            "trials": sum(run["trials"] for run in its_runs),
            "steps_to_pay_back": math.ceil(cost / saving) if saving > 0 and cost else None,
        }
