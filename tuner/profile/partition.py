"""Cutting a graph into regions that share no work, so that their times can be summed."""

from collections import defaultdict
from dataclasses import dataclass

from tunesmith.graph import operators
from tunesmith.graph.ir import GETITEM, Graph, Part
from tunesmith.graph.regions import neighbourhood, operator_nodes
from tunesmith.graph.site import Site
from tunesmith.profile.flops import flops_of
from tunesmith.profile.traffic import is_alias


@dataclass(frozen=True)
class Region:
    """A site with the neighbours that stock can fuse with it, wherever the two recur."""

    site: Site
    part: Part
    neighbours: tuple[str, ...]
    occurrences: int
    uncompiled_seconds: float  # of all occurrences


def regions_of(graph: Graph, seconds: dict[int, float]) -> list[Region]:
    """Costliest first, by `seconds`, which has each node's uncompiled time."""
    computing = [index for index in operator_nodes(graph) if not is_alias(graph.nodes[index])]

    def precedence(index: int) -> tuple[bool, float]:
        # Pointwise operators join others if they can, and else go by the name of their costliest.
        pointwise = operators.is_elementwise(operators.resolve(graph.nodes[index].op))
        return pointwise, -seconds[index] if pointwise else index

    is_work = set(computing)
    alike: dict[str, list[tuple[int, Part, list[int]]]] = defaultdict(list)
    claimed: set[int] = set()
    for index in sorted(computing, key=precedence):
        if index in claimed:
            continue
        members = _fusable(graph, index) - claimed
        work = sorted(members & is_work)
        claimed.update(work, (i for i in members if _is_item_of(graph, i, work)))
        part = graph.part(members)
        alike[part.graph.key].append((index, part, work))

    regions = []
    for found in alike.values():
        index, part, work = found[0]
        others = (operators.short_name(graph.nodes[i].op) for i in work if i != index)
        neighbours = tuple(dict.fromkeys(name.partition(".")[0] for name in others))
        total = sum(seconds[i] for *_, nodes in found for i in nodes)
        regions.append(Region(Site.of_node(graph, index), part, neighbours, len(found), total))
    return sorted(regions, key=lambda region: -region.uncompiled_seconds)


def _fusable(graph: Graph, index: int) -> set[int]:
    if flops_of(graph, index):
        # A library call fuses with nothing, and would hide a slow activation behind it.
        return {index, *(i for i in graph.users[index] if _is_item_of(graph, i, [index]))}
    part = neighbourhood(graph, index)
    return {origin for at, origin in part.origins.items() if not part.graph.nodes[at].is_input}


def _is_item_of(graph: Graph, index: int, sources: list[int]) -> bool:
    node = graph.nodes[index]
    return node.op == GETITEM and node.operands[0] in sources
