"""What one script or call compiled."""

from dataclasses import dataclass, field, replace
from typing import Any

from tunesmith.graph.ir import Graph
from tunesmith.graph.samples import Sample
from tunesmith.rules.registry import Rules
from tunesmith.target import Target

Identity = tuple[str, str]  # a target's key and a graph's: what a plan is stored under


@dataclass(frozen=True)
class CapturedGraph:
    name: str
    key: str
    target: Target
    options: dict[str, Any]
    graph: Graph | None = None
    samples: dict[int, Sample] = field(default_factory=dict)  # by node; never stored
    skipped: str | None = None  # why there is no `graph`
    calls: int = 0

    @property
    def identity(self) -> Identity:
        return self.target.key, self.key

    def used(self, calls: int, backward: bool) -> "CapturedGraph":
        graph = self.graph and replace(
            self.graph, runs_backward=backward and bool(self.graph.gradients)
        )
        return replace(self, graph=graph, calls=calls)


@dataclass(frozen=True)
class Workload:
    name: str
    graphs: list[CapturedGraph]
    rules: Rules
