"""Terminal tables, and a result as one. All text goes in as `Text`, so none is read as markup."""

import io
import sys
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from tunesmith.report.result import MINOR, GraphReport, Result, SiteReport
from tunesmith.report.units import counted, duration, printable, times

_PLAIN_WIDTH = 200  # a log is searched, so its lines should stay whole
_NUMERIC = ("count", "stock", "tuned", "gain", "trials", "time", "changes", "run", "decision")
_MOST_REJECTIONS = 3  # for a site; --json has them all
_ENDINGS = {
    "finished": "Finished {work}.",
    "unfinished": "Stopped with work left, {work}. The same command carries on.",
    "interrupted": "Interrupted {work}. Everything found is kept; the same command carries on.",
    "nothing to do": "Nothing to do: every graph and kernel that can be tuned has been.",
}


def show(view: RenderableType) -> None:
    if sys.stdout.isatty():
        Console(highlight=False).print(view)
    else:
        print(as_text(view))


def as_text(view: RenderableType) -> str:
    text = io.StringIO()
    Console(file=text, width=_PLAIN_WIDTH, force_jupyter=False, color_system=None).print(view)
    return "\n".join(line.rstrip() for line in text.getvalue().rstrip().splitlines())


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    columns = [
        Column(name, justify="right", no_wrap=True)
        if name in _NUMERIC
        else Column(name, overflow="fold")
        for name in headers
    ]
    made = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, safe_box=True)
    for row in rows:
        made.add_row(*(Text(printable(cell)) for cell in row))
    return made


def result_view(result: Result) -> RenderableType:
    explaining = result.ending == "explained"
    parts = [part for graph in result.graphs for part in _graph_view(graph, explaining)]
    if ending := _ENDINGS.get(result.ending):
        work = f"after {counted(result.trials, 'trial')} in {duration(result.seconds)}"
        parts.append(Text(ending.format(work=work)))
    parts += map(Text, result.spent.lines() if result.spent else ())
    return Group(*parts)


def _graph_view(graph: GraphReport, explaining: bool) -> Iterator[RenderableType]:
    title = f"{graph.name} ({graph.device}, {counted(graph.calls, 'call')})"
    verdict = f": {'hit' if graph.hit else 'miss'}" if explaining else ""
    yield Text(title + verdict, style="bold")
    if graph.note:
        yield Text(printable(f"  {graph.note}"))
    sites = [site for site in graph.sites if explaining or site.note != MINOR]
    headers = ["site", "count", "lookup", "stock", "tuned", "gain", "what won"]
    rows = [_site_row(site) for site in sites]
    if graph.hit and graph.kind == "graph":
        measured = [duration(graph.stock_seconds), duration(graph.seconds), times(graph.gain)]
        changed = counted(sum(site.choice != "stock" for site in graph.sites), "site")
        rows.append(
            ["whole graph", "", "", *measured, f"{changed} changed" if graph.seconds else "stock"]
        )
    if rows:
        shown = [at for at, name in enumerate(headers) if explaining or name != "lookup"]
        yield table([headers[at] for at in shown], [[row[at] for at in shown] for row in rows])
    for site in sites:
        for rejection in site.rejected[:_MOST_REJECTIONS]:
            why = f"{rejection.status}: {rejection.reason}"
            yield Text(printable(f"  {site.site}: {rejection.variant} rejected, {why}"))
    if minor := len(graph.sites) - len(sites):
        yield Text(f"  {counted(minor, 'more site')} too small to tune")
    yield Text()


def _site_row(site: SiteReport) -> list[object]:
    # With no plan, what its search has found is not known here.
    won = site.winner or (site.choice if site.hit or site.note else "-")
    instead = f"; {site.choice} is used" if site.choice not in (won, "stock") else ""
    return [
        site.site,
        site.occurrences,
        "hit" if site.hit else "miss",
        duration(site.stock_seconds),
        duration(site.seconds),
        times(site.gain),
        f"{won} ({site.note}{instead})" if site.note else won,
    ]
