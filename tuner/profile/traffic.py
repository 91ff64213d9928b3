"""The bytes that a region must move, were it one perfect kernel."""

import math

from tunesmith.graph import operators
from tunesmith.graph.ir import GETITEM, Graph, Node, Ref
from tunesmith.graph.spec import TensorSpec

# They read one element of their first operand for each of their result.
_GATHERS = ("embedding", "gather", "index", "_unsafe_index", "index_select", "take")
# They take only a size from `self`.
_SIZED_BY_SELF = ("pool2d", "pool3d", "_pad1d", "_pad2d", "_pad3d", "nll_loss")


def is_alias(node: Node) -> bool:
    """Does its result lie in its first operand's memory?"""
    if node.is_input or node.op == GETITEM:
        return False
    return node.op == "aten._unsafe_view.default" or bool(operators.resolve(node.op).is_view)


def bytes_moved(graph: Graph) -> int:
    """Each result is written once, and each element of an input that matters is read once."""
    written = {base for index in graph.results if (base := _base(graph, index)) not in graph.inputs}
    needed: dict[int, float] = {}  # elements
    for index in sorted(graph.live, reverse=True):
        read = sum(_read(graph, user, index, needed[user]) for user in graph.users[index])
        result = graph.nodes[index].result
        most = _distinct(result) if isinstance(result, TensorSpec) else math.inf
        needed[index] = most if index in written else min(read, most)
    moved = written.union(graph.live.intersection(graph.inputs))
    return int(sum(needed[index] * graph.spec(index).dtype.itemsize for index in moved))


def _base(graph: Graph, index: int) -> int:
    node = graph.nodes[index]
    is_piece = node.op == GETITEM and is_alias(graph.nodes[node.operands[0]])
    return _base(graph, node.operands[0]) if is_piece or is_alias(node) else index


def _distinct(spec: TensorSpec) -> int:
    """Broadcast dimensions and overlapping windows hold nothing new."""
    sizes = (size for size, stride in zip(spec.size, spec.stride, strict=True) if stride)
    return min(math.prod(sizes), spec.span)


def _read(graph: Graph, user: int, operand: int, needed: float) -> float:
    """How many elements of `operand` it takes to make `needed` elements of `user`."""
    node = graph.nodes[user]
    if node.op == GETITEM:
        return needed
    op = operators.resolve(node.op)
    name = op.overloadpacket.__name__
    given = operators.bind(op, node.args, node.kwargs)
    is_first = next(iter(given.values())) == Ref(operand)
    sized_only = name.endswith("_backward") and any(part in name for part in _SIZED_BY_SELF)
    if not operators.reads_values(op) or (sized_only and given.get("self") == Ref(operand)):
        return 0
    if operators.is_elementwise(op) or (is_first and name in _GATHERS):
        return needed
    if is_first and name in ("nll_loss_forward", "nll_loss2d_forward"):
        return graph.spec(given["target"].index).numel
    return math.inf
