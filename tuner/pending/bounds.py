"""The values that an integer input may take, proved from the operators that read it."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from tunesmith.graph import operators
from tunesmith.graph.ir import GETITEM, Graph, Ref, map_refs
from tunesmith.graph.spec import TensorSpec
from tunesmith.pending.errors import NeedsCapture

# Each element of the result is one of the operand's.
_MOVERS = {"clone", "_to_copy", "_unsafe_view", "cat", "stack", "repeat", "flip", "roll", "copy"}
_MOVERS |= {"where", "masked_fill", "constant_pad_nd", "gather", "index_select", "index", "slice"}
_ALONG_DIM = {"gather", "index_select", "index_add", "index_reduce", "index_fill", "index_copy"}
_ALONG_DIM |= {"scatter", "scatter_add", "scatter_reduce"}
_BY_LIST = {"index", "_unsafe_index", "index_put", "_unsafe_index_put"}
_CLASSES = {"nll_loss_forward", "nll_loss_backward", "nll_loss2d_forward", "nll_loss2d_backward"}
_ON_ANY_VALUES = {"cumsum", "cumprod", "sort", "topk", "mm", "bmm", "_int_mm", "searchsorted"}
_ON_ANY_VALUES |= {"floor_divide", "tril", "triu", "isin", "bucketize"}


@dataclass(frozen=True)
class Bounds:
    low: float = -math.inf
    high: float = math.inf
    distinct: bool = False  # where a repeated index would leave the result open

    def __and__(self, other: "Bounds") -> "Bounds":
        low, high = max(self.low, other.low), min(self.high, other.high)
        return Bounds(low, high, self.distinct or other.distinct)


ANY = Bounds()


def input_bounds(graph: Graph) -> dict[int, Bounds]:
    """For each live input of integers. Raises NeedsCapture if an index cannot be kept in range."""
    varying = set(graph.inputs)
    for index, node in enumerate(graph.nodes):
        if varying.intersection(node.operands):
            varying.add(index)
    allowed: dict[int, Bounds | str] = {}  # or the operator that reads it in an unknown way
    found = {}
    for index in sorted(graph.live & varying, reverse=True):
        node = graph.nodes[index]
        if not _holds_integers(node.result):
            continue
        demands = [_demand(graph, index, user, allowed) for user in graph.users[index]]
        allowed[index] = bounds = _all_of(demands)
        is_cast = node.op == "aten._to_copy.default" and not node.opaque
        is_of_floats = is_cast and graph.spec(node.operands[0]).dtype.is_floating_point
        if (node.is_input and not _can_be_met(graph.spec(index), bounds)) or (
            is_of_floats and bounds != ANY
        ):
            reader = f", which {bounds} reads," if isinstance(bounds, str) else ""
            raise NeedsCapture(f"the indices {node.result}{reader} have no provable bounds")
        if node.is_input and isinstance(bounds, Bounds):
            found[index] = bounds
    return found


def _holds_integers(result: Any) -> bool:
    parts = result if isinstance(result, tuple) else [result]
    dtypes = [part.dtype for part in parts if isinstance(part, TensorSpec)]
    return any(not dtype.is_floating_point and dtype != torch.bool for dtype in dtypes)


def _all_of(demands: list[Bounds | str]) -> Bounds | str:
    bounds = ANY
    for demand in demands:
        if isinstance(demand, str):
            return demand
        bounds &= demand
    return bounds


def _can_be_met(spec: TensorSpec, bounds: Bounds | str) -> bool:
    if isinstance(bounds, str):
        return False
    kind = torch.iinfo(spec.dtype)
    values = min(bounds.high, kind.max) - max(bounds.low, kind.min) + 1
    return values >= (spec.numel if bounds.distinct else min(spec.numel, 1))


def _demand(graph: Graph, index: int, user: int, allowed: dict[int, Bounds | str]) -> Bounds | str:
    """What `user` needs of the values of `index`."""
    node = graph.nodes[user]
    passed_on: Bounds | str = allowed.get(user, ANY)
    if node.opaque:
        return ANY
    if node.op == GETITEM:
        return passed_on
    op = operators.resolve(node.op)
    name: str = op.overloadpacket.__name__
    if not operators.reads_values(op):
        return ANY
    named = operators.bind(op, node.args, node.kwargs)
    roles = [role for role, value in named.items() if _refers_to(value, index)]
    given = map_refs(named, lambda operand: graph.nodes[operand].result)

    def in_role(role: str) -> Bounds | str:
        if (bounds := _as_index(name, role, given, named, index)) is not None:
            return bounds
        if op.is_view or name in _MOVERS:
            is_doubled = isinstance(passed_on, Bounds) and passed_on.distinct
            if is_doubled and sum(part.numel for part in _parts(node.result)) > _numel(
                graph, index
            ):
                return name
            return passed_on
        is_indexing = name in _ALONG_DIM | _BY_LIST | _ON_ANY_VALUES
        if not (is_indexing or operators.is_elementwise(op) or operators.is_reduction(op)):
            return name
        if passed_on == ANY or isinstance(passed_on, str):
            return passed_on
        return _before(name, role, named, passed_on) or name

    return _all_of([*map(in_role, roles)])


def _parts(result: Any) -> list[TensorSpec]:
    return [part for part in (result if isinstance(result, tuple) else [result]) if part]


def _numel(graph: Graph, index: int) -> int:
    return sum(part.numel for part in _parts(graph.nodes[index].result))


def _refers_to(value: Any, index: int) -> bool:
    return value == Ref(index) or (isinstance(value, list) and Ref(index) in value)


def _as_index(
    name: str, role: str, given: dict[str, Any], named: dict[str, Any], index: int
) -> Bounds | None:
    """None where the operand is no index that we know."""
    distinct = False
    if (name, role) == ("embedding", "indices"):
        length = given["weight"].size[0]
    elif (name, role) == ("embedding_dense_backward", "indices"):
        length = given["num_weights"]
    elif name in _CLASSES and role == "target":
        length = given["self"].size[min(1, len(given["self"].size) - 1)]
    elif name in _ALONG_DIM and role == "index":
        length = (given["self"].size or (1,))[given["dim"]]
        distinct = name == "index_copy" or (name == "scatter" and "src" in given)
    elif name in _BY_LIST and role == "indices":
        if any(each and each.dtype in (torch.bool, torch.uint8) for each in given["indices"]):
            return None
        sizes = zip(given["self"].size, named["indices"], strict=False)
        length = min(size for size, each in sizes if each == Ref(index))
        distinct = given.get("accumulate") is False
    else:
        return None
    return Bounds(0, length - 1, distinct)


def _before(name: str, role: str, named: dict[str, Any], after: Bounds) -> Bounds | None:
    """Bounds on an operand that keep a result within `after`, for a little arithmetic."""
    if name in ("argmax", "argmin"):
        return ANY
    other = named.get("other")
    if role != "self" or after.distinct:
        return None
    if name == "clamp" and all(type(named[end]) is int for end in ("min", "max")):
        return ANY if after.low <= named["min"] <= named["max"] <= after.high else after
    if not isinstance(other, int):
        return None
    if name in ("add", "sub"):
        shift = other * named["alpha"] * (1 if name == "add" else -1)
        return Bounds(after.low - shift, after.high - shift)
    if other < 1:
        return None
    if name == "remainder" and after.low <= 0:
        return ANY if other - 1 <= after.high else Bounds(0, after.high)
    if name == "floor_divide" or (name == "div" and named.get("rounding_mode") == "floor"):
        return Bounds(after.low * other, (after.high + 1) * other - 1)
    if name == "mul":
        return Bounds(-(-after.low // other), after.high // other)
    return None
