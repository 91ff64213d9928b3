"""The decomposition layer's space: the ATen kernel, and each rule that is valid at a site."""

from collections import defaultdict
from dataclasses import dataclass

from tunesmith.compiler.lowering import replaces_aten_kernel
from tunesmith.graph import operators
from tunesmith.graph.ir import Graph
from tunesmith.graph.regions import operator_nodes
from tunesmith.graph.site import Site
from tunesmith.rules.registry import Rules
from tunesmith.space.space import Branch, Space
from tunesmith.space.variant import ATEN


@dataclass(frozen=True)
class TunableSite:
    site: Site
    space: Space
    nodes: list[int]


def tunable_sites(graph: Graph, rules: Rules) -> list[TunableSite]:
    """The sites of a graph that can be computed in more than one way."""
    occurrences: dict[str, list[int]] = defaultdict(list)
    for index in operator_nodes(graph):
        occurrences[Site.of_node(graph, index).key].append(index)
    sites = [(Site.of_node(graph, nodes[0]), nodes) for nodes in occurrences.values()]
    return [
        TunableSite(site, space, nodes) for site, nodes in sites if (space := _space(site, rules))
    ]


def _space(site: Site, rules: Rules) -> Space:
    args, kwargs = site.example()
    branches = [rule.branch(args, kwargs) for rule in rules.values() if rule.op == site.op]
    op = operators.resolve(site.op)
    # Out of its fused kernel, an operator that only moves or maps elements cannot gain.
    computes = not operators.is_elementwise(op) and operators.reads_values(op)
    if computes and site.tensors and replaces_aten_kernel(op):
        branches.append(Branch(ATEN.name))
    return Space(tuple(branch for branch in branches if next(iter(branch), None)))
