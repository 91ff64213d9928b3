"""What tuning found, or what lookup would do, for each graph and site of a workload."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from tunesmith.report.spent import Spent
from tunesmith.report.units import gain

if TYPE_CHECKING:
    import pandas

Ending = Literal["finished", "unfinished", "interrupted", "failed", "nothing to do", "explained"]
MINOR = "too small a part of the graph to tune"


@dataclass(frozen=True)
class Rejection:
    variant: str
    status: str
    reason: str | None


@dataclass(frozen=True)
class SiteReport:
    """Times are for one occurrence, with the neighbours that it fuses with."""

    site: str
    occurrences: int
    hit: bool
    choice: str  # what a compile uses
    winner: str | None = None  # what won when the site was timed alone
    stock_seconds: float | None = None
    seconds: float | None = None
    gain: float | None = None
    note: str | None = None
    rejected: list[Rejection] = field(default_factory=list)


@dataclass(frozen=True)
class GraphReport:
    name: str
    key: str
    device: str
    calls: int
    hit: bool
    note: str | None
    sites: list[SiteReport] = field(default_factory=list)
    stock_seconds: float | None = None
    seconds: float | None = None
    kind: Literal["graph", "kernel"] = "graph"  # a handwritten kernel's sites are its keys

    @property
    def gain(self) -> float | None:
        """A plan that changes nothing is stock, and is not timed."""
        return gain(self.stock_seconds, self.seconds) or (1.0 if self.hit else None)


@dataclass(frozen=True, repr=False)
class Result:
    workload: str
    graphs: list[GraphReport]
    ending: Ending
    trials: int = 0  # made by this run
    seconds: float = 0.0
    spent: Spent | None = None

    def to_json(self) -> dict[str, Any]:
        graphs = [{**asdict(graph), "gain": graph.gain} for graph in self.graphs]
        return {**vars(self), "graphs": graphs, "spent": self.spent and asdict(self.spent)}

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each site, with its graph's name and gain beside it."""
        import pandas

        rows = [
            {"graph": graph.name, **asdict(site), "graph_gain": graph.gain}
            for graph in self.graphs
            for site in graph.sites
        ]
        columns = ["graph", *SiteReport.__dataclass_fields__, "graph_gain"]
        return pandas.DataFrame(rows, columns=columns)

    def __repr__(self) -> str:
        from tunesmith.report.tables import as_text, result_view

        return as_text(result_view(self))
