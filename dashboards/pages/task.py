"""A task: how its search went, what mattered, who won, and with what code."""

from collections.abc import Iterable, Iterator

import sqlalchemy as sa

from tunesmith.dashboards import axes, charts, columns, records, wording
from tunesmith.dashboards.reader import Reader, Row, Stored
from tunesmith.dashboards.thinning import stretches
from tunesmith.dashboards.view import (
    Column,
    Fact,
    Listed,
    Listing,
    Parameters,
    RequestError,
    Section,
    View,
    address,
)
from tunesmith.storage.records import REVOKED
from tunesmith.storage.schema import decisions, listings, runs, trials

_MOST_WHOLE, _STRETCHES = 2000, 500  # trials that a page shows, and what it cuts more into
_MOST_FINALISTS = 10
_MOST_LINES = 2000
_IS_SCREEN = trials.c.stage == "screen"
_IS_FINALIST = ~_IS_SCREEN & ~records.IS_REJECTED
_OUTCOMES = sa.select(
    trials.c.id, trials.c.variant, trials.c.status, trials.c.seconds, trials.c.stock_seconds
)
_TRIALS = (
    columns.VARIANT,
    Column("stage", "Stage"),
    columns.state("status", "Status"),
    columns.time("seconds", "Time"),
    columns.gain(),
    columns.time("build_seconds", "Build"),
    columns.reference("run", "run_id", "Run"),
)


def task_view(reader: Reader, parameters: Parameters) -> View:
    number = parameters.number("id")
    if not (task := records.tasks_among(reader, [number]).get(number)):
        raise RequestError(f"There is no task {number}.")
    own = trials.c.task_id == number
    kinds = {"screens": _IS_SCREEN, "finalists": _IS_FINALIST, "rejected": records.IS_REJECTED}
    counted = (sa.func.count().filter(among).label(name) for name, among in kinds.items())
    (counts,) = reader.rows(sa.select(sa.func.count().label("trials"), *counted).where(own))
    latest = records.decisions_where(reader, decisions.c.task_id == number).page(0, 1)
    decision = latest[0] if latest else {}
    search = _Search(reader, own & _IS_SCREEN, counts["screens"])
    made = records.trials_where(reader, own, count=counts["trials"])
    sections = [
        search.progress(decision.get("stock_seconds")),
        *search.axes(parameters),
        _finalists(records.trials_where(reader, own, _IS_FINALIST, count=counts["finalists"])),
        _rejected(records.trials_where(reader, own, records.IS_REJECTED, count=counts["rejected"])),
        _code(reader, number, decision),
        Section("trials", "Trials", "The latest first.", made, _TRIALS, page_size=10),
    ]
    newest = decision or next(iter(made.page(0, 1)), {})
    return View(
        f"Task #{number}, {wording.kind(task['kind'])}",
        task["task"],
        f"On {records.target_title(task)}.",
        _facts(decision, counts, _is_revoked(reader, decision)),
        sections,
        _links(reader, newest["run_id"]) if newest else {},
    )


def _links(reader: Reader, run: int) -> dict[str, str]:
    workload = reader.value(sa.select(runs.c.workload).filter_by(id=run))
    its_workload = address("workload", name=workload, run=run)
    return {f"Run #{run}": address("run", id=run), f"Workload {workload}": its_workload}


def _is_revoked(reader: Reader, decision: Row) -> bool:
    if not decision:
        return False
    own = trials.c.task_id + 0 == decision["task_id"]  # so that the index of statuses is used
    revoked = reader.rows(sa.select(trials.c.variant).where(own, trials.c.status == REVOKED))
    return any(wording.variant(row["variant"]) == decision["variant"] for row in revoked)


def _facts(decision: Row, counts: Row, is_revoked: bool) -> list[Fact]:
    rejected = f"{counts['rejected']:,} rejected"
    made = Fact("trials", "Trials", counts["trials"], wording.whole, rejected)
    if not decision:
        return [made]
    gain, rule = decision["gain"], decision["rule"] or ""
    settings = decision["variant"].removeprefix(rule).strip()
    detail = "; ".join(filter(None, [settings, decision["note"]]))
    return [
        columns.gain_fact("gain", "Gain", gain),
        Fact("stock_seconds", "Stock", decision["stock_seconds"], wording.duration),
        Fact("seconds", "Tuned", decision["seconds"], wording.duration),
        made,
        Fact("winner", "Winner", decision["variant"], lambda whole: rule or whole, detail),
        *([Fact("revoked", "Since then", "revoked", tone="bad")] if is_revoked else []),
    ]


class _Search:
    """A task's screens. Of very many, a page reads each stretch's last and its best."""

    def __init__(self, reader: Reader, among: records.Condition, count: int) -> None:
        self._all = Stored(reader, _OUTCOMES.where(among), trials.c.id)
        most = count if count <= _MOST_WHOLE else _STRETCHES
        cut = stretches(reader, among, count, most, with_best=True)
        places = {trial: each.count for each in cut for trial in (each.best, each.last) if trial}
        read = reader.rows_among(_OUTCOMES.order_by(trials.c.id), trials.c.id, places)
        self._numbered = [(places[trial["id"]], trial) for trial in read]
        self._points = [*axes.points_of(read)]
        self._part = f" From {len(read):,} of {count:,} trials." if len(read) < count else ""

    def progress(self, stock: float | None) -> Section:
        rows = [*_best_so_far(self._numbered)]
        timed = [row for row in rows if row["gain"]]
        stock = stock or (timed[0]["stock_seconds"] if timed else 0.0)
        # Stock is timed beside each trial, so this takes drift out of the picture.
        x, last = [row["trial"] for row in timed], rows[-1]["trial"] if rows else 0
        hovers = [[row["variant"], wording.times(row["gain"])] for row in timed]
        best = [stock, *(stock / max(row["best_gain"], 1) for row in timed)]
        series = [
            charts.Series("Stock", [0, last], [stock] * 2, (), charts.PALETTE[1], "dashes"),
            charts.Series(
                "A trial", x, [stock / row["gain"] for row in timed], hovers, charts.GREY, "points"
            ),
            charts.Series("Best so far", [0, *x, last], [*best, best[-1]], style="steps"),
        ]
        figure = charts.plot(
            series, charts.count_axis("trials", last), charts.time_axis(type="log")
        )
        return Section(
            "search",
            "Best time against trials",
            f"Each candidate gets a quick screen beside stock. Lower is better.{self._part}",
            Listed(rows),
            figures=[figure] if timed else [],
            complete=_best_so_far(enumerate(self._all, 1)),
        )

    def axes(self, parameters: Parameters) -> list[Section]:
        effects = [*axes.importance(self._points)]
        if not effects:
            return []
        shown = effects[: charts.MOST_BARS]
        several = len({row["rule"] for row in effects}) > 1
        labels = [
            f"{row['rule'] + ' ' if several and row['rule'] else ''}{row['axis']}, "
            f"best at {row['best_value']}"
            for row in shown
        ]
        stakes = charts.Bars("At stake", [row["at_stake"] for row in shown])
        importance = Section(
            "axes",
            "Which axes matter",
            f"How much slower the best trial is at an axis's worst value.{self._part}",
            Listed(effects),
            figures=[charts.bars(labels, [stakes], wording.times)],
            complete=axes.importance(axes.points_of(self._all)),
            is_half=True,
        )
        return [importance, self._heat_map(effects, parameters)]

    def _heat_map(self, effects: list[Row], parameters: Parameters) -> Section:
        with_axes = {row["rule"] for row in effects}
        by_speed = (point.rule for point in sorted(self._points, key=lambda point: -point.gain))
        rule = parameters.choice(
            "rule", "Rule", {name: name for name in by_speed if name in with_axes}
        )
        own = [row["axis"] for row in effects if row["rule"] == (rule.chosen or None)]
        x = parameters.choice("x", "Across", {axis: axis for axis in own})
        y = parameters.choice("y", "Down", {axis: axis for axis in own if axis != x.chosen})
        view = rule.chosen or None, x.chosen, y.chosen
        cells = [*axes.best_gains(self._points, *view)]
        across, down = (axes.in_order(cell[side] for cell in cells) for side in "xy")
        gains = {(cell["x"], cell["y"]): cell["best_gain"] for cell in cells}
        grid = [[gains.get((a, b)) for a in across] for b in down]
        return Section(
            "heat_map",
            "Heat map",
            f"The best gain found in each cell{' for ' * bool(rule.chosen)}{rule.chosen}. "
            f"Blank cells were not timed.{self._part}",
            Listed(cells),
            figures=[charts.heat_map((x.chosen, across), (y.chosen, down), grid)],
            choices=[rule, x, y],
            complete=axes.best_gains(axes.points_of(self._all), *view),
            is_half=True,
        )


def _best_so_far(numbered: Iterable[tuple[int, Row]]) -> Iterator[Row]:
    best = 0.0
    for number, trial in numbered:
        is_timed = trial["status"] == "ok"
        gain = wording.ratio(trial["stock_seconds"], trial["seconds"]) if is_timed else None
        best = max(best, gain or 0)
        yield {
            "trial": number,
            "trial_id": trial["id"],
            "variant": wording.variant(trial["variant"]),
            **{name: trial[name] for name in ("status", "seconds", "stock_seconds")},
            "gain": gain,
            "best_gain": best or None,
        }


def _finalists(finalists: Stored) -> Section:
    latest = {row["variant"]: row for row in finalists.page(0, 100)[::-1] if row["gain"]}
    best = sorted(latest.values(), key=lambda row: -row["gain"])[:_MOST_FINALISTS]

    def each(key: str) -> list[float | None]:
        return [row[key] for row in best]

    places = [*range(len(best))]
    stock_hovers = [[f"Stock: {wording.duration(row['stock_seconds'])}"] for row in best]
    hovers = [[wording.duration(row["seconds"]), columns.interval(row) or ""] for row in best]
    ends = each("low_seconds"), each("high_seconds")
    series = [
        charts.Series("Stock", places, each("stock_seconds"), stock_hovers, charts.GREY, "points"),
        charts.Series("Finalist", places, each("seconds"), hovers, charts.BLUE, "points", *ends),
    ]
    return Section(
        "finalists",
        "Finalists",
        "The leaders are timed again, in turn with stock. Each has its median and a 95% interval.",
        finalists,
        [
            columns.VARIANT,
            Column("stage", "Stage"),
            Column("seconds", "Time", wording.duration, "number", detail=columns.interval),
            columns.time("stock_seconds", "Stock"),
            columns.gain(),
            columns.number("peak_bytes", "Peak memory", wording.size),
        ],
        [charts.intervals([row["variant"] for row in best], series)] if best else [],
        if_empty="No candidate came close enough to stock to be timed again.",
        page_size=10,
    )


def _rejected(rejected: Stored) -> Section:
    return Section(
        "rejected",
        "Rejected candidates",
        "They gave wrong results, did not compile, crashed, or ran out of time.",
        rejected,
        [
            columns.VARIANT,
            columns.state("status", "Status"),
            Column("reason", "Reason", style="name"),
        ],
        if_empty="None was rejected.",
        page_size=10,
    )


def _code(reader: Reader, task: int, decision: Row) -> Section:
    """A later decision that kept the winner has the same code."""
    found = None
    if decision and reader.has(listings):
        query = sa.select(listings.c.stock, listings.c.winner, decisions.c.variant).join(decisions)
        found = reader.first(
            query.where(decisions.c.task_id == task).order_by(decisions.c.id.desc())
        )
    if found and wording.variant(found.pop("variant")) != decision["variant"]:
        found = None
    sides = [("Stock", "stock", "winner"), ("Winner", "winner", "stock")]
    is_changed = decision.get("variant", wording.STOCK) != wording.STOCK
    return Section(
        "code",
        "The winner's code beside stock's",
        "As the compiler generated it. Lines that the other side lacks are marked.",
        Listed([found] if found else []),
        listings=[_listing(title, found[own], found[other]) for title, own, other in sides]
        if found
        else [],
        if_empty="No code was stored for this decision." if is_changed else None,
    )


def _listing(title: str, code: str, other: str) -> Listing:
    lines, shared = code.strip("\n").split("\n"), {"", *map(str.strip, other.split("\n"))}
    if len(lines) > _MOST_LINES:
        title += f", the first {_MOST_LINES:,} of {len(lines):,} lines"
    return Listing(title, [(line, line.strip() not in shared) for line in lines[:_MOST_LINES]])
