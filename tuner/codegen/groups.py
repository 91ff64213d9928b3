"""Running a graph once to find its groups of kernels: those whose structure is chosen together."""

import operator
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from torch import Tensor, fx

from tunesmith.capture.convert import convert_with_nodes
from tunesmith.codegen.offers import Offer, by_axis, grouped, listening
from tunesmith.codegen.structure import site_key
from tunesmith.compiler import replay
from tunesmith.compiler.caches import bypassing_caches
from tunesmith.compiler.origins import is_generated, is_view
from tunesmith.compiler.schedule import Fused, Schedule, scheduling
from tunesmith.compiler.trace import Trace
from tunesmith.graph import operators
from tunesmith.graph.ir import Graph, Part
from tunesmith.graph.laying_out import laid_out
from tunesmith.graph.problem import GraphCandidate, GraphProblem
from tunesmith.graph.regions import needed_samples, operator_nodes
from tunesmith.graph.samples import Sample
from tunesmith.graph.special import special_cases_for
from tunesmith.graph.survey import survey
from tunesmith.workers.timers import takes, time_once


@dataclass
class Group:
    site_key: str
    label: str
    problem: GraphProblem  # its nodes alone
    offers: dict[str, list[str]]  # by axis
    occurrences: int
    seconds: float  # for all of them
    graph_seconds: float


def find_groups(problem: GraphProblem, candidate: GraphCandidate) -> list[Group]:
    converted: dict[int, tuple[Schedule, Graph, dict[int, Sample], dict[fx.Node, int]]] = {}

    def before_run(schedule: Schedule, args: Sequence[Any]) -> None:
        if id(schedule) not in converted:
            inputs = schedule.module.graph.find_nodes(op="placeholder")
            places = {node: at for at, node in enumerate(inputs) if isinstance(args[at], Tensor)}
            trace = Trace(schedule.module, None, args, places, problem.graph.sizes)
            converted[id(schedule)] = schedule, *convert_with_nodes(trace)

    problem.activate()
    with (
        bypassing_caches(),
        listening() as heard,
        scheduling(before_run, partial(time_once, device=problem.device)),
    ):
        program = replay.compile_graph(
            problem.graph, problem.options, candidate.rewrites, candidate.sizing
        )
    program(problem.inputs(0, timed=True))  # pays for loading, and for stock's own benchmarks

    def total() -> float:
        return sum(schedule.seconds for schedule, *_ in converted.values())

    for _ in takes(total):
        program(problem.inputs(0, timed=True))
    groups: dict[str, Group] = {}
    for entry in converted.values():
        for group in _Grouping(problem, *entry).groups(heard, total()):
            if (known := groups.setdefault(group.site_key, group)) is not group:
                known.occurrences += 1
                known.seconds += group.seconds
    return list(groups.values())


class _Grouping:
    def __init__(
        self,
        whole: GraphProblem,
        schedule: Schedule,
        graph: Graph,
        samples: dict[int, Sample],
        indices: dict[fx.Node, int],
    ) -> None:
        self._whole = whole
        self._schedule = schedule
        self._graph = graph
        self._samples = samples
        self._indices = indices
        self._repeatable = set(operator_nodes(graph))
        self._strides = {indices[n]: each for n, each in schedule.strides.items() if n in indices}
        self._storers = {name: n for fused in schedule.fused for name, n in fused.stored.items()}

    def groups(self, heard: list[Offer], total_seconds: float) -> Iterator[Group]:
        regions = [
            (kernels, part)
            for kernels in grouped([f for f in self._schedule.fused if not f.mutates], heard)
            if (part := self._region(kernels))
        ]
        wanted = {origin for _, part in regions for origin in needed_samples(part).values()}
        seen = survey(self._graph, self._samples, wanted, self._whole.target)
        seconds = self._seconds(seen.seconds)
        for kernels, part in regions:
            nodes = {node for fused in kernels for node in fused.computed}
            offers = by_axis(each for each in heard if nodes.issuperset(each.nodes))
            if offers and not seen.failures.keys() & part.origins.values():
                alone = replace(
                    self._whole,
                    graph=part.graph,
                    samples=seen.samples_for(part),
                    timing="device",
                    special_cases=special_cases_for(part.graph),
                )
                label, spent = _label(kernels, part.graph), sum(seconds[f] for f in kernels)
                yield Group(site_key(nodes), label, alone, offers, 1, spent, total_seconds)

    def _seconds(self, uncompiled: Mapping[int, float]) -> dict[Fused, float]:
        """A C++ function holds many nests, which share its time as their operators would."""
        weights = {
            fused: 1e-9 + sum(uncompiled.get(index, 0.0) for index in self._members([fused]))
            for fused in self._schedule.fused
        }
        totals: dict[str, float] = defaultdict(float)
        for fused, weight in weights.items():
            totals[fused.kernel] += weight
        measured = self._schedule.kernel_seconds
        return {f: measured[f.kernel] * weight / totals[f.kernel] for f, weight in weights.items()}

    def _members(self, kernels: Sequence[Fused]) -> set[int]:
        origins = {node for fused in kernels for node in fused.origins}
        # Inductor also lists some nodes whose results a kernel only loads.
        loaded = {self._storers.get(buffer) for fused in kernels for buffer in fused.reads}
        loaded -= {node for fused in kernels for node in fused.computed}
        members = {
            node
            for node in origins - loaded
            if is_generated(node) and self._indices.get(node) in self._repeatable
            if "inductor_rand" not in str(node.target)  # eager draws other numbers from a seed
        }
        members |= {user for node in members for user in _items_of(node)}
        frontier = list(members)
        while frontier:  # views, so that what shares memory there shares it here
            for used in frontier.pop().all_input_nodes:
                if is_view(used) and self._indices[used] in self._repeatable:
                    frontier += {used} - members
                    members.add(used)
        return {self._indices[node] for node in members}

    def _region(self, kernels: Sequence[Fused]) -> Part | None:
        """Their nodes, reading and storing what the kernels do, in the same layouts."""
        members = self._members(kernels)
        stored = {
            self._indices[value]
            for fused in kernels
            for node in fused.stored.values()
            for value in _items_of(node) or [node]
        }
        part = self._graph.part(members)
        outputs = tuple(at for at in part.graph.outputs if part.origins[at] in stored)
        if not outputs or not members.issuperset(stored):
            return None
        return laid_out(replace(part, graph=replace(part.graph, outputs=outputs)), self._strides)


def _items_of(node: fx.Node) -> list[fx.Node]:
    return [user for user in node.users if user.target is operator.getitem]


def _label(kernels: Sequence[Fused], graph: Graph) -> str:
    """By the operators that the user knows, and the largest tensor."""
    nodes = sorted(node for fused in kernels for node in fused.origins if is_generated(node))
    ops = (str(node.meta.get("original_aten") or node.target) for node in nodes)
    names = list(dict.fromkeys(operators.short_name(op).partition(".")[0] for op in ops))
    largest = max(map(graph.spec, [*graph.outputs, *graph.inputs]), key=lambda spec: spec.numel)
    return f"fused {'+'.join(names[:4])}{'+...' if names[4:] else ''} {largest}"
