"""What Dynamo knows of a kernel's arguments and grid, as Python values."""

import types
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch._dynamo import variables
from torch._dynamo.variables.functions import TMADescriptorStableVariable
from torch._dynamo.variables.lists import BaseListVariable
from torch._dynamo.variables.tensor import SymNodeVariable
from torch.fx.experimental.symbolic_shapes import guard_scalar

from tunesmith.graph.symbolic import is_traced

Leaf = Callable[[Any], Any]  # what becomes of each fake tensor and symbolic number
Deferred = Callable[[Leaf], Any]


def deferred(variable: Any, tx: Any) -> Deferred:
    """With no `tx` it is a value already, as in a `triton_op`."""
    if tx is None:
        return lambda leaf: leaf(variable)
    if not variable.is_realized():
        return lambda _: None  # nothing has read it, so nothing guards it
    variable = variable.realize()
    if isinstance(variable, variables.NestedUserFunctionVariable):
        return _function(variable, tx)
    if isinstance(variable, variables.TensorVariable | SymNodeVariable):
        example = variable.as_proxy().node.meta["example_value"]
        return lambda leaf: leaf(example)
    if isinstance(variable, TMADescriptorStableVariable):
        base = deferred(variable.get_tensor(), tx)
        return lambda leaf: types.SimpleNamespace(base=base(leaf), shape=base(leaf).shape)
    if isinstance(variable, BaseListVariable):
        items = [deferred(item, tx) for item in variable.items]
        return lambda leaf: tuple(item(leaf) for item in items)
    is_constant = variable.is_python_constant()
    value = variable.as_python_constant() if is_constant else getattr(variable, "value", None)
    return lambda _: value


def _function(variable: Any, tx: Any) -> Deferred:
    cells = variable.closure.items if variable.closure else ()
    free = [deferred(tx.output.side_effects.load_cell(cell), tx) for cell in cells]
    defaults = deferred(variable.defaults, tx) if variable.defaults else lambda _: None
    code, scope = variable.code.as_python_constant(), variable.f_globals

    def function(leaf: Leaf) -> types.FunctionType:
        closure = tuple(types.CellType(each(leaf)) for each in free)
        return types.FunctionType(code, scope, None, defaults(leaf), closure)

    return function


def as_traced(value: Any) -> Any:
    return value


def hinted(value: Any) -> Any:
    """A number as it was in the call that is being traced. It adds no guard."""
    return value.node.hint if is_traced(value) else value


def is_dynamic(value: Any) -> bool:
    value = getattr(value, "shape", value)
    if isinstance(value, tuple):
        return any(map(is_dynamic, value))
    return is_traced(value) and bool(value.node.expr.free_symbols)


def at(symbols: Mapping[str, int]) -> Leaf:
    """For one call, whose symbols have these values. A tensor keeps only its shape."""

    def leaf(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            size, stride = ([*map(leaf, numbers)] for numbers in (value.shape, value.stride()))
            return torch.empty_strided(size, stride, dtype=value.dtype, device="meta")
        if not isinstance(value, torch.SymInt):
            return hinted(value)
        formula = value.node.expr
        return int(formula.subs({each: symbols[each.name] for each in formula.free_symbols}))

    return leaf


def guarded(value: Any) -> Any:
    """As a constant. The frame is traced again where it would be another."""
    return guard_scalar(value) if is_traced(value) else value
