"""A workload on one target: where a step's time goes, the roofline, and misses."""

from collections.abc import Iterator

from tunesmith.dashboards import charts, columns, records, wording
from tunesmith.dashboards.gains import HANDWRITTEN, OPERATOR, Step, steps_of
from tunesmith.dashboards.misses import misses_section
from tunesmith.dashboards.reader import Reader, Row
from tunesmith.dashboards.sites import sites_of
from tunesmith.dashboards.view import (
    Column,
    Fact,
    Figure,
    Listed,
    Parameters,
    RequestError,
    Section,
    View,
)
from tunesmith.storage.ceilings import BANDWIDTH, ceilings_of
from tunesmith.storage.schema import runs

_PER_STEP = columns.number("per_step", "Per step", wording.number)
_MOST_POINTS = 200
_TERA = 1e12


def workload_view(reader: Reader, parameters: Parameters) -> View:
    name, run = parameters.text("name"), parameters.number("run", 0) or None
    own = runs.c.workload == name
    its_runs, missed = records.runs_where(reader, own), misses_section(reader, name)
    if not (its_runs.count or missed.rows.count):
        raise RequestError(f"There is no workload named {name}.")
    if run and not records.runs_where(reader, own, runs.c.id == run).count:
        raise RequestError(f"{name} has no run {run}.")
    listed = Section("runs", "Runs", "The latest first.", its_runs, columns.RUNS, page_size=10)
    is_live = records.is_any_running(reader, own)
    if not (steps := {step.target: step for step in steps_of(reader, [name], run)}):
        about = "It has no plan yet."
        return View("Workload", name, about, sections=[missed, listed], is_live=is_live)
    targets = records.targets_in(reader)
    choice = parameters.choice("target", "Target", records.target_options(targets, steps))
    step = steps[choice.chosen]
    ceilings = ceilings_of(reader, step.target)
    sites = sites_of(reader, step, ceilings)
    seen = f"run #{run}" if run else "its latest run there"
    return View(
        "Workload",
        name,
        f"On {choice.options[choice.chosen]}. The plans now in force, for the graphs of {seen}.",
        _facts(step, sites),
        [_sites(sites), *_roofline(sites, ceilings), _graphs(step), missed, listed],
        choices=[choice],
        is_live=is_live,
    )


def _facts(step: Step, sites: list[Row]) -> list[Fact]:
    stock, tuned, gain = step.times.values()
    changed = sum(site["in_use"] != wording.STOCK for site in sites)
    return [
        columns.gain_fact("gain", "Gain", gain),
        Fact("stock_seconds", "A step, stock", stock, wording.duration),
        Fact("seconds", "A step, tuned", tuned, wording.duration),
        Fact("sites_changed", "Sites changed", changed, f"{{}} of {len(sites)}".format),
    ]


def _before_and_after(rows: list[Row], label: str) -> Figure:
    rows = rows[: charts.MOST_BARS]
    times = (
        [row[key] and row[key] * row["per_step"] for row in rows]
        for key in ("stock_seconds", "seconds")
    )
    return charts.bars(
        [row[label] for row in rows], charts.stock_and_tuned(*times), wording.duration
    )


def _sites(sites: list[Row]) -> Section:
    timed = [site for site in sites if site["stock_seconds"]]
    # A fused kernel holds operators, so bars of both would count the same time twice.
    has_operators = any(site["kind"] == OPERATOR for site in timed)
    outermost = [
        each for each in timed if each["kind"] in (OPERATOR, HANDWRITTEN) or not has_operators
    ]
    return Section(
        "sites",
        "Where a step's time goes",
        "Each site is timed alone, with the neighbours that it fuses with. Bars are for a whole "
        "step; the table has one occurrence.",
        Listed(sites),
        [
            Column(
                "task",
                "Site",
                style="name",
                link=columns.link_to("task", "task_id"),
                detail=lambda row: row["kind"] and wording.kind(row["kind"]),
            ),
            _PER_STEP,
            *columns.STOCK_AND_TUNED,
            Column("in_use", "In use", style="name", detail=lambda row: row["note"]),
        ],
        [_before_and_after(outermost, "task")] if outermost else [],
    )


def _graphs(step: Step) -> Section:
    timed = [graph for graph in step.graphs if graph["stock_seconds"]]
    return Section(
        "graphs",
        "Graphs and kernels",
        "Each is timed whole. A step is one call of the first.",
        Listed(step.graphs),
        [
            Column("graph", "Name", style="name", detail=lambda row: row["note"]),
            _PER_STEP,
            *columns.STOCK_AND_TUNED,
            columns.reference("run", "run_id", "Tuned by"),
        ],
        [_before_and_after(timed, "graph")] if len(timed) > 1 else [],
        page_size=10,
    )


def _roofline(sites: list[Row], ceilings: dict[str, float]) -> Iterator[Section]:
    placed = [site for site in sites if site["stock_share_of_roofline"]]
    computing = [site for site in placed if site["flops"] and site["bytes"]]
    shown = placed[: charts.MOST_BARS]
    groups = charts.stock_and_tuned(
        [site["stock_share_of_roofline"] for site in shown],
        [site["share_of_roofline"] for site in shown],
    )
    labels = [f"{site['bound']}-bound: {site['task']}" for site in shown]
    yield Section(
        "roofline",
        "Share of the roofline",
        "At 100% a site runs as fast as the device's measured bandwidth and peak rates allow.",
        Listed(placed),
        figures=[charts.bars(labels, groups, wording.share, scale="of a whole")],
        if_empty="This needs the device's ceilings. `tunesmith profile SCRIPT` measures them.",
        is_half=bool(computing),
    )
    if computing:
        yield Section(
            "intensity",
            "The roofline",
            "Products, convolutions and attention. The dotted lines are the device's limits.",
            Listed(computing),
            figures=[_roofline_chart(computing[:_MOST_POINTS], ceilings)],
            is_half=True,
        )


def _roofline_chart(sites: list[Row], ceilings: dict[str, float]) -> Figure:
    bandwidth = ceilings[BANDWIDTH] / _TERA
    peaks = {name: rate / _TERA for name, rate in ceilings.items() if name != BANDWIDTH}
    intensities = [site["flops"] / site["bytes"] for site in sites]
    ridges = [rate / bandwidth for rate in peaks.values()]
    left, right = min(*intensities, *ridges) / 4, max(*intensities, *ridges) * 4
    series = [
        charts.Series(
            name,
            [left, rate / bandwidth, right],
            [left * bandwidth, rate, rate],
            colour=charts.colour(place),
            style="dashes",
        )
        for place, (name, rate) in enumerate(peaks.items(), 1)
    ]
    for name, key, colour in (
        ("Stock", "stock_seconds", charts.GREY),
        ("Tuned", "seconds", charts.BLUE),
    ):
        rates = [wording.ratio(site["flops"] / _TERA, site[key]) for site in sites]
        hovers = [[site["task"], f"{name}: {wording.duration(site[key] or 0)}"] for site in sites]
        series.append(charts.Series(name, intensities, rates, hovers, colour, "points"))
    x, y = (charts.axis(title, type="log", dtick=1) for title in ("FLOPs per byte", "TFLOP/s"))
    return charts.plot(series, x, y)
