"""Numbers that depend on a graph's dynamic sizes. Each is its present value, with its formula."""

from typing import Any

import torch

Point = tuple[int, ...]  # a value for each of a graph's symbols


class SymbolicInt(int):
    expr: Any


class SymbolicFloat(float):
    expr: Any


Symbolic = SymbolicInt | SymbolicFloat


def symbolic(value: float, expr: Any) -> Symbolic:
    number = SymbolicFloat(value) if isinstance(value, float) else SymbolicInt(value)
    number.expr = expr
    return number


def known(value: Any) -> Any:
    """A traced number as a plain or symbolic one, adding no guard. It stays if data decides it."""
    if not isinstance(value, torch.SymInt | torch.SymFloat) or value.node.hint is None:
        return value
    kind: Any = float if isinstance(value, torch.SymFloat) else int
    hint = kind(value.node.hint)
    return symbolic(hint, value.node.expr) if value.node.expr.free_symbols else hint


def is_traced(value: Any) -> bool:
    return isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)
