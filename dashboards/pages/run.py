"""A run, while it goes and afterwards: its progress, its workers, and what failed."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial

import sqlalchemy as sa

from tunesmith.dashboards import charts, columns, records, wording
from tunesmith.dashboards.reader import Reader, Row, Stored
from tunesmith.dashboards.thinning import stretches
from tunesmith.dashboards.view import (
    Column,
    Fact,
    Listed,
    Parameters,
    RequestError,
    Section,
    View,
    address,
)
from tunesmith.storage.schema import decisions, runs, trials

_MOST_POINTS = 300
_MOST_FAILURES = 5000  # that a page sorts by cause
_UNITS = [("hours", 3600), ("minutes", 60), ("seconds", 1)]
_BUILDING = "building"  # the builders' one activity; the others are the devices'
_NUMERAL = re.compile(r"\b(0x[0-9a-f]+|\d[\d.]*(e[-+]?\d+)?)")


def run_view(reader: Reader, parameters: Parameters) -> View:
    number = parameters.number("id")
    if not (run := next(iter(records.runs_where(reader, runs.c.id == number)), None)):
        raise RequestError(f"There is no run {number}.")
    spent = reader.value(sa.select(reader.column(runs.c.spent)).where(runs.c.id == number)) or {}
    own = trials.c.run_id == number
    made = records.trials_where(reader, own, count=run["trials"])
    rejected = records.trials_where(reader, own, records.IS_REJECTED)
    pools = spent.get("pools", [])
    sections = [
        _tasks(reader, number),
        _progress(reader, run),
        _stages(spent.get("stages", {})),
        _workers(pools),
        _activities(pools),
        _failures(reader, number, rejected.count),
        _trials(made),
    ]
    return View(
        f"Run #{number}",
        run["workload"],
        f"Started {wording.moment(run['started'])}.",
        [*_facts(run, rejected.count)],
        sections,
        {"What it gained": address("workload", name=run["workload"], run=number)},
        is_live=run["state"] in (records.RUNNING, records.UNKNOWN),
    )


def _facts(run: Row, rejected: int) -> Iterator[Fact]:
    state, tasks, done = run["state"], run["tasks"], run["tasks_done"]
    yield Fact("state", "State", state, str, run["stage"], columns.tone_of_state(state))
    if tasks:
        filled = (done or 0) / tasks
        yield Fact("tasks_done", "Tasks done", done, f"{{}} of {tasks}".format, filled=filled)
        yield columns.gain_fact("best_gain", "Best gain of a task", run["best_gain"])
    rate = wording.ratio(run["trials"], run["seconds"])
    pace = f"{wording.number(60 * rate)} a minute" if rate else None
    yield Fact("trials", "Trials", run["trials"], wording.whole, pace)
    yield Fact("rejected", "Rejected", rejected, wording.whole)
    yield Fact("seconds", "Time", run["seconds"], wording.duration)


def _tasks(reader: Reader, run: int) -> Section:
    query = sa.select(trials.c.task_id, sa.func.count().label("trials"))
    query = query.where(trials.c.run_id == run).group_by(trials.c.task_id)
    latest_first = reader.rows(query.order_by(trials.c.task_id.desc()))
    winner = Column("variant", "Winner", style="name", detail=lambda row: row["note"])
    kind = Column("kind", "Kind", wording.kind)
    return Section(
        "tasks",
        "Tasks",
        "Each is one part of the workload, searched and timed alone.",
        Listed(latest_first, partial(_with_decisions, reader, run)),
        [columns.TASK, kind, columns.number("trials", "Trials"), *columns.STOCK_AND_TUNED, winner],
        if_empty="No trial has been made yet.",
        page_size=10,
    )


def _with_decisions(reader: Reader, run: int, rows: list[Row]) -> list[Row]:
    ids = [row["task_id"] for row in rows]
    named = records.tasks_among(reader, ids)
    made = records.decisions_where(reader, decisions.c.run_id == run, decisions.c.task_id.in_(ids))
    latest = {each["task_id"]: each for each in made}
    wanted = ("decision_id", "variant", "stock_seconds", "seconds", "gain", "note")
    return [
        named[task] | row | {name: latest.get(task, {}).get(name) for name in wanted}
        for task, row in zip(ids, rows, strict=True)
    ]


def _progress(reader: Reader, run: Row) -> Section:
    own, times = trials.c.run_id == run["run_id"], sa.select(trials.c.id, trials.c.created)

    def point(count: int, trial: Row) -> Row:
        return {"trials": count, "seconds": (trial["created"] - run["started"]).total_seconds()}

    counts = {each.last: each.count for each in stretches(reader, own, run["trials"], _MOST_POINTS)}
    ends = reader.rows_among(times.order_by(trials.c.id), trials.c.id, counts)
    rows = [point(counts[trial["id"]], trial) for trial in ends]
    longest = max((row["seconds"] for row in rows), default=0)
    unit, size = next((each for each in _UNITS if longest > 3 * each[1]), _UNITS[-1])
    line = charts.Series(
        "Trials",
        [0, *(row["seconds"] / size for row in rows)],
        [0, *(row["trials"] for row in rows)],
        [[], *([wording.counted(row["trials"], "trial")] for row in rows)],
        style="steps",
    )
    figure = charts.plot(
        [line], charts.axis(f"{unit} since the start"), charts.count_axis("trials", run["trials"])
    )
    every = Stored(reader, times.where(own), trials.c.id)
    return Section(
        "progress",
        "Progress",
        "Trials made so far.",
        Listed(rows),
        figures=[figure],
        complete=(point(*each) for each in enumerate(every, 1)),
        is_half=True,
    )


def _stages(stages: dict[str, float]) -> Section:
    figure = charts.bars([*stages], [charts.Bars("Time", [*stages.values()])], wording.duration)
    rows = Listed([{"stage": name, "seconds": seconds} for name, seconds in stages.items()])
    about = "By stage, on the clock."
    return Section("stages", "Where the time went", about, rows, figures=[figure], is_half=True)


def _uses(pool: Row) -> Iterator[Row]:
    for activity, seconds in pool["activities"].items():
        role = "builders" if activity == _BUILDING else "devices"
        yield {
            "device": pool["device"],
            "role": role,
            "workers": pool[role],
            "up_seconds": pool["seconds"],
            "activity": activity,
            "busy_seconds": seconds,
            "busy_share": wording.ratio(seconds, pool[role] * pool["seconds"]) or 0.0,
        }


def _workers(pools: list[Row]) -> Section:
    rows = []
    for pool in pools:
        for role, name in (("builders", "Build cores"), ("devices", "Devices")):
            busy = sum(use["busy_share"] for use in _uses(pool) if use["role"] == role)
            sizes = {"workers": pool[role], "up_seconds": pool["seconds"], "busy_share": busy}
            rows.append({"role": name, "device": pool["device"], **sizes})
    shown = [
        Column("role", "Role", detail=lambda row: f"for {row['device']}"),
        columns.number("workers", "Count"),
        columns.time("up_seconds", "Up"),
        columns.number("busy_share", "Busy", wording.share),
    ]
    about = "Cores compile candidates. Devices check and time them, one at a time."
    return Section("workers", "Workers", about, Listed(rows), shown, is_half=True)


def _activities(pools: list[Row]) -> Section:
    rows = [use for pool in pools for use in _uses(pool) if use["busy_seconds"]]
    labels = [
        f"{'cores' if row['role'] == 'builders' else row['device'] + ' devices'}: {row['activity']}"
        for row in rows
    ]
    shares = charts.Bars("Share", [row["busy_share"] for row in rows])
    return Section(
        "activities",
        "Use of cores and devices",
        "As a share of the time that they were up.",
        Listed(rows),
        figures=[charts.bars(labels, [shares], wording.share, scale="of a whole")],
        is_half=True,
    )


def _failures(reader: Reader, run: int, count: int) -> Section:
    query = sa.select(trials.c.id, trials.c.task_id, trials.c.status, trials.c.reason)
    query = query.where(trials.c.run_id == run, records.IS_REJECTED)
    latest = reader.rows(query.order_by(trials.c.id.desc()).limit(min(count, _MOST_FAILURES)))
    part = f" These are the latest {len(latest):,} of {count:,}." if count > len(latest) else ""
    shown = [
        columns.state("status", "Status"),
        columns.number("trials", "Trials"),
        Column("example", "Cause, as one of them gave it", style="name"),
        columns.reference("task", "task_id", "Its task"),
    ]
    return Section(
        "failures",
        "Failures by cause",
        f"A candidate that fails is rejected, and the run goes on.{part}",
        Listed([*_by_cause(latest)]),
        shown,
        complete=_by_cause(Stored(reader, query, trials.c.id)),
        if_empty="No candidate has failed.",
        page_size=10,
    )


def _by_cause(failures: Iterable[Row]) -> Iterator[Row]:
    """Reasons that differ only in their numbers have one cause."""
    counts: Counter[tuple[str, str]] = Counter()
    examples: dict[tuple[str, str], Row] = {}
    for trial in failures:
        key = trial["status"], _NUMERAL.sub("N", (trial["reason"] or "")[:200])
        counts[key] += 1
        examples.setdefault(key, trial)
    for (status, cause), count in counts.most_common():
        example = examples[status, cause]
        one = {"example": example["reason"], "task_id": example["task_id"]}
        yield {"status": status, "cause": cause, "trials": count, **one}


def _trials(made: Stored) -> Section:
    shown = [
        columns.TASK,
        columns.VARIANT,
        Column("stage", "Stage"),
        columns.state("status", "Status"),
        columns.time("seconds", "Time"),
        columns.gain(),
    ]
    return Section("trials", "Trials", "The latest first.", made, shown, page_size=10)
