"""A graph pass that gives the skinny products of one input, such as q, k and v, a single launch."""

import operator
from collections import defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from tunesmith.compiler.editing import add_call
from tunesmith.graph import operators
from tunesmith.templates.skinny_product import is_skinny, skinny_products

aten = torch.ops.aten

MOST_SIBLINGS = 8  # in a launch; each adds to the selects that every program starts with
_CASTS = ("prims.convert_element_type.default", "aten._to_copy.default")


class _Product(NamedTuple):
    node: Node
    x: Node
    weight: Node
    bias: Node | None

    @property
    def is_ours(self) -> bool:
        return self.node.target is skinny_products()

    @property
    def operands(self) -> tuple[Tensor, Tensor]:
        return self.x.meta["val"], self.weight.meta["val"]


def only_relabels(op: Any) -> bool:
    """Views, and the casts of autocast: each sibling reads its operands through its own."""
    is_view = getattr(op, "is_view", False) or op is aten._unsafe_view.default
    return is_view or str(op) in _CASTS


def merge_siblings(module: GraphModule) -> None:
    """A product that the plan gives to our kernel takes in those that it leaves to stock.

    So a site's trial times the whole group. The widest of ours decides the blocking.
    """
    places = {node: place for place, node in enumerate(module.graph.nodes)}
    groups: dict[Hashable, list[_Product]] = defaultdict(list)
    ours = module.graph.find_nodes(op="call_function", target=skinny_products())
    inputs = {_identity(node.all_input_nodes[0]) for node in ours}
    mutations = 0  # nothing moves across one
    for node in places:
        mutations += _may_mutate(node)
        product = _as_product(node)
        # The input first: to ask whether another product is skinny would guard on its sizes.
        if product and _identity(product.x) in inputs and is_skinny(*product.operands):
            is_by_rows = product.operands[1].stride(1) == 1
            group = groups[mutations, _identity(product.x), is_by_rows]
            if not group or _is_ready(product, places[group[0].node], places):
                group.append(product)
    for group in groups.values():
        for start in range(0, len(group), MOST_SIBLINGS):
            siblings = group[start : start + MOST_SIBLINGS]
            if len(siblings) > 1 and any(product.is_ours for product in siblings):
                _merge(module, siblings)
    module.recompile()


def _may_mutate(node: Node) -> bool:
    if node.op != "call_function":
        return False
    if hasattr(node.target, "_schema"):
        return operators.mutates(node.target)
    return getattr(node.target, "namespace", None) == "higher_order"


def _as_product(node: Node) -> _Product | None:
    args: Any = node.args
    if node.target is skinny_products():
        is_single = len(args[1]) == len(node.users) == 1
        return _Product(node, args[0], args[1][0], args[2][0]) if is_single else None
    if node.target not in (aten.mm.default, aten.addmm.default) or node.kwargs:
        return None
    *bias, x, weight = args
    return _Product(node, x, weight, bias[0] if bias else None)


def _identity(node: Node) -> Hashable:
    """Equal for equal views of one tensor."""
    if not only_relabels(node.target):
        return node
    settings = map_arg((node.args[1:], node.kwargs), lambda size: size.meta["val"])
    return _identity(node.all_input_nodes[0]), node.target, str(settings)


def _steps(node: Node | None) -> list[Node]:
    """The views and casts that lead to a node, in order, with itself."""
    if node is None or not only_relabels(node.target):
        return []
    return [*_steps(node.all_input_nodes[0]), node]


def _is_ready(product: _Product, place: int, places: dict[Node, int]) -> bool:
    """Could its weight and bias be had at that place in the graph?"""
    steps = [*_steps(product.weight), *_steps(product.bias)]
    needed = {product.weight, product.bias, *(n for step in steps for n in step.all_input_nodes)}
    return all(places[node] < place for node in needed if node and node not in steps)


def _tolerates_gaps(node: Node) -> bool:
    """Attention takes rows that are apart, so that its values need no copy."""
    return all(
        _tolerates_gaps(user)
        if only_relabels(user.target) and "as_strided" not in str(user.target)
        else hasattr(user.target, "_schema") and operators.is_attention(user.target)
        for user in node.users
    )


def _merge(module: GraphModule, siblings: list[_Product]) -> None:
    # An earlier merge may have replaced their operands.
    siblings = [_as_product(product.node) or product for product in siblings]
    graph, first = module.graph, siblings[0]
    for product in siblings[1:]:
        for step in (*_steps(product.weight), *_steps(product.bias)):
            if step > first.node:
                first.node.prepend(step)
    results = [next(iter(each.node.users)) if each.is_ours else each.node for each in siblings]
    ours = (product for product in siblings if product.is_ours)
    leader = max(ours, key=lambda product: product.operands[1].shape[1])
    arguments = (
        first.x,
        [product.weight for product in siblings],
        [product.bias for product in siblings],
        *leader.node.args[3:5],
        [*map(_tolerates_gaps, results)],
    )
    with graph.inserting_before(first.node):
        merged = add_call(results[0], skinny_products(), arguments)
        for place, result in enumerate(results):
            result.replace_all_uses_with(add_call(result, operator.getitem, (merged, place)))
    for node in dict.fromkeys([*results, *(product.node for product in siblings)]):
        graph.erase_node(node)
