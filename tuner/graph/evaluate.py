"""Running a graph's nodes, on real tensors or under a trace."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch

from tunesmith.graph import dense_attention, operators
from tunesmith.graph.flex import FlexCall
from tunesmith.graph.ir import GETITEM, Graph, map_refs

Values = dict[int, Any]
Step = Callable[[int, list[Any], dict[str, Any]], Any]

# Whether a view is possible depends on strides, which a rule or a copy upstream may change.
_RESHAPES = ("aten.view.default", "aten._unsafe_view.default")


def call(graph: Graph, index: int, args: list[Any], kwargs: dict[str, Any]) -> Any:
    op = graph.nodes[index].op
    if op == GETITEM:
        return args[0][args[1]]
    if op in operators.FLEX:
        return dense_attention.attend(FlexCall.of(op, args))
    if op in _RESHAPES:
        return torch.ops.aten.reshape.default(*args, **kwargs)
    return operators.resolve(op)(*args, **kwargs)


def evaluate(
    graph: Graph,
    values: Values,
    indices: Iterable[int],
    step: Step,
    keep: Collection[int] | None = None,
) -> None:
    """Add these nodes to `values`. With `keep`, all other values go after their last use."""
    order = [index for index in sorted(indices) if index not in values]
    last_use = {operand: index for index in order for operand in graph.nodes[index].operands}
    for index in order:
        node = graph.nodes[index]
        values[index] = step(index, *map_refs((node.args, node.kwargs), values.get))
        for operand in node.operands:
            if keep is not None and last_use[operand] == index and operand not in keep:
                values.pop(operand, None)
