"""What `profile` found: each site's share of the step, and its distance from the roofline."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from rich.console import Group, RenderableType
from rich.text import Text

from tunesmith.report.tables import table
from tunesmith.report.units import counted, duration, gain, times

if TYPE_CHECKING:
    from tunesmith.capture.workload import CapturedGraph

_HEADERS = ("site", "count", "time", "floor", "bound", "distance", "share", "gap", "fused with")
_NUMERIC = ("floor", "distance", "share", "gap")
_MOST_NEIGHBOURS = 4  # --json has them all


@dataclass(frozen=True)
class SiteProfile:
    """Amounts and times are for one occurrence, with the neighbours that it fuses with."""

    site: str
    neighbours: tuple[str, ...]
    occurrences: int
    bytes: int
    flops: int
    floor_seconds: float
    bound: str
    seconds: float | None
    note: str | None = None

    @property
    def distance(self) -> float | None:
        return gain(self.seconds, self.floor_seconds)

    @property
    def total_seconds(self) -> float | None:
        return self.seconds and self.occurrences * self.seconds

    @property
    def gap_seconds(self) -> float | None:
        """What a step would save if every occurrence ran at the floor."""
        return self.seconds and self.occurrences * max(0.0, self.seconds - self.floor_seconds)


@dataclass(frozen=True)
class GraphProfile:
    name: str
    key: str
    device: str
    calls: int
    note: str | None
    seconds: float | None = None  # of one call, with its backward if the script ran that
    ceilings: dict[str, float] = field(default_factory=dict)
    sites: list[SiteProfile] = field(default_factory=list)  # largest gap first
    minor_sites: int = 0

    @classmethod
    def untimed(cls, captured: "CapturedGraph") -> "GraphProfile":
        note = captured.skipped and f"skipped: {captured.skipped}"
        return cls(captured.name, captured.key, captured.target.device, captured.calls, note)

    def share(self, seconds: float | None) -> float | None:
        return seconds / self.seconds if seconds is not None and self.seconds else None

    def to_json(self) -> dict[str, Any]:
        sites = [
            {
                **asdict(site),
                "distance": site.distance,
                "gap_seconds": site.gap_seconds,
                "share": self.share(site.total_seconds),
                "gap": self.share(site.gap_seconds),
            }
            for site in self.sites
        ]
        return {**vars(self), "sites": sites}


@dataclass(frozen=True)
class Profile:
    workload: str
    graphs: list[GraphProfile]

    def to_json(self) -> dict[str, Any]:
        return {"workload": self.workload, "graphs": [graph.to_json() for graph in self.graphs]}


def profile_view(profile: Profile) -> RenderableType:
    return Group(*(part for graph in profile.graphs for part in _graph_view(graph)))


def _graph_view(graph: GraphProfile) -> Iterator[RenderableType]:
    step = f": {duration(graph.seconds)} a step" if graph.seconds else ""
    yield Text(f"{graph.name} ({graph.device}, {counted(graph.calls, 'call')}){step}", style="bold")
    if graph.note:
        yield Text(f"  {graph.note}")
    if graph.sites:
        made = table(_HEADERS, [_row(graph, site) for site in graph.sites])
        for column in made.columns:
            if column.header in _NUMERIC:
                column.justify, column.no_wrap = "right", True
        yield made
    yield from (Text(f"  {site.site}: {site.note}") for site in graph.sites if site.note)
    if graph.minor_sites:
        yield Text(f"  {counted(graph.minor_sites, 'more site')} too small to time")
    if graph.ceilings:
        yield Text("  ceilings: " + ", ".join(_ceiling(*each) for each in graph.ceilings.items()))
    yield Text()


def _row(graph: GraphProfile, site: SiteProfile) -> list[object]:
    shares = (graph.share(seconds) for seconds in (site.total_seconds, site.gap_seconds))
    more = ["..."] if len(site.neighbours) > _MOST_NEIGHBOURS else []
    return [
        site.site,
        site.occurrences,
        duration(site.seconds),
        duration(site.floor_seconds),
        site.bound,
        times(site.distance),
        *("-" if share is None else f"{share:.1%}" for share in shares),
        ", ".join([*site.neighbours[:_MOST_NEIGHBOURS], *more]),
    ]


def _ceiling(name: str, rate: float) -> str:
    return f"{name} {rate / 1e9:,.1f} {'GB/s' if name == 'bandwidth' else 'GFLOP/s'}"
