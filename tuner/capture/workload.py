"""What one script or call compiled."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from tunesmith.capture.seen import Seen
from tunesmith.compiler.compilation import Compilation
from tunesmith.compiler.options import CUDA_GRAPHS, launches_are_free
from tunesmith.graph.ir import Graph
from tunesmith.graph.samples import Sample
from tunesmith.graph.symbolic import Point
from tunesmith.handwritten.captured import CapturedLaunch
from tunesmith.rules.registry import Rules
from tunesmith.space.variant import Variant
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
    skipped: str | None = None  # why it gets no plan
    calls: int = 0
    seen: Seen | None = None  # if its sizes are dynamic
    exported: bool = False  # then one binary serves all of its sizes
    program: str = ""  # its key but for the options
    former: Mapping[str, Variant] = field(default_factory=dict)  # its choices before an upgrade
    has_free_launches: bool = False  # even with no CUDA graphs

    @classmethod
    def of(cls, compilation: Compilation) -> "CapturedGraph":
        """Before it is compiled or traced."""
        return cls(
            compilation.name,
            compilation.key,
            compilation.target,
            compilation.options,
            skipped=compilation.obstacle,
            exported=compilation.is_exported,
            program=compilation.program,
            has_free_launches=launches_are_free.get(),
        )

    @property
    def timing(self) -> Literal["device", "wall"]:
        """Of the whole graph."""
        return "device" if self.has_free_launches or self.options[CUDA_GRAPHS] else "wall"

    @property
    def identity(self) -> Identity:
        return self.target.key, self.key

    def used(self, calls: int, backward: bool, seen: Seen | None) -> "CapturedGraph":
        graph = self.graph and replace(
            self.graph, runs_backward=backward and bool(self.graph.gradients)
        )
        used = replace(self, graph=graph, calls=calls, seen=seen if seen and seen.calls else None)
        if graph and graph.sizes and not used.seen:
            return replace(used, graph=None, skipped="its sizes are dynamic, and it never ran")
        return used.at_typical_sizes()

    def at_typical_sizes(self) -> "CapturedGraph":
        return self.at(self.seen.examples[self.seen.typical].point) if self.seen else self

    def at(self, point: Point) -> "CapturedGraph":
        """A dynamic graph at other sizes. Its samples fit them only if an example has them."""
        assert self.graph and self.seen
        kept = [each.samples for each in self.seen.examples.values() if each.point == point]
        samples = {**self.samples, **next(iter(kept), {})}
        return replace(self, graph=self.graph.at(point), samples=samples)


@dataclass(frozen=True)
class Workload:
    name: str
    graphs: list[CapturedGraph]
    rules: Rules
    kernels: list[CapturedLaunch] = field(default_factory=list)  # handwritten ones
    widen: bool = False  # their spaces
    values_are_made_up: bool = False  # then a check that proves nothing is left for a capture
