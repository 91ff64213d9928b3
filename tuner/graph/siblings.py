"""Finding the skinny products that read one input, as q, k and v do."""

from typing import Any

from tunesmith.graph import operators
from tunesmith.graph.ir import Graph
from tunesmith.graph.site import Site
from tunesmith.templates.shared_inputs import MOST_SIBLINGS, only_relabels
from tunesmith.templates.skinny_product import is_skinny

_PRODUCTS = ("aten.mm.default", "aten.addmm.default")


def shared_input(graph: Graph, site: int) -> tuple[list[int], set[int]]:
    """The products that could share a launch with a site, and their views of the common input."""
    if not _is_skinny(graph, site):
        return [], set()
    wanted = _identity(graph, _operand(graph, site, -2))
    found = [
        index
        for index in sorted(graph.live)
        if graph.nodes[index].op in _PRODUCTS
        and (index in graph.forward) == (site in graph.forward)
        and _identity(graph, _operand(graph, index, -2)) == wanted
        and _is_skinny(graph, index)
    ]
    # A weight that is computed later may depend on the first product.
    sources = {index: _chain(graph, _operand(graph, index, -1))[-1] for index in found}
    ready = [i for i in found if sources[i] < found[0] or graph.nodes[sources[i]].is_input]
    if site not in (siblings := ready[:MOST_SIBLINGS]):
        return [], set()
    return siblings, {i for each in siblings for i in _chain(graph, _operand(graph, each, -2))[:-1]}


def _is_skinny(graph: Graph, index: int) -> bool:
    node = graph.nodes[index]
    if node.op not in _PRODUCTS or node.opaque or node.kwargs:
        return False
    args, _ = Site.of_node(graph, index).example()
    return is_skinny(*args[-2:])


def _operand(graph: Graph, index: int, place: int) -> int:
    return int(graph.nodes[index].args[place].index)


def _chain(graph: Graph, index: int) -> list[int]:
    """A node, and so on back through views and casts to the tensor that they read."""
    node = graph.nodes[index]
    if node.is_call and only_relabels(operators.resolve(node.op)):
        return [index, *_chain(graph, node.operands[0])]
    return [index]


def _identity(graph: Graph, index: int) -> list[Any]:
    *steps, source = _chain(graph, index)
    nodes = (graph.nodes[step] for step in steps)
    return [source, *((node.op, node.args[1:], node.kwargs) for node in nodes)]
