"""Formulas of sizes as JSON. No text is ever parsed as one, since sympy would run it."""

import math
import re
from typing import Any

import sympy
from torch.utils._sympy import functions

_NAMES = (
    "FloorDiv CleanDiv CeilDiv Mod PythonMod Max Min PowByNatural FloatPow FloatTrueDiv "
    "IntTrueDiv ToFloat TruncToInt FloorToInt CeilToInt RoundToInt OpaqueUnaryFn_sqrt"
)
_FUNCTIONS = {name: getattr(functions, name) for name in _NAMES.split()} | {
    each.__name__: each for each in (sympy.Add, sympy.Mul, sympy.Pow)
}
_GIVING_FLOATS = ("FloatPow", "FloatTrueDiv", "IntTrueDiv", "ToFloat", "OpaqueUnaryFn_sqrt")
_MOST_TERMS = 256  # as it is written, and again with powers and products multiplied out


def formula_to_json(expr: Any) -> Any:
    """Raises TypeError for a function that is not listed here."""
    if expr.is_Symbol:
        return expr.name
    if expr.is_Integer or expr.is_Float:
        return int(expr) if expr.is_Integer else float(expr)
    if (name := type(expr).__name__) not in _FUNCTIONS:
        raise TypeError(f"a size of it is computed by {name}")
    return [name, *map(formula_to_json, expr.args)]


def formula_from_json(data: Any) -> Any:
    """Raises ValueError for anything else."""
    try:
        _limited(_terms(data))
        return _built(data)
    except (ArithmeticError, AssertionError, AttributeError, RecursionError, TypeError):
        raise ValueError("a formula is malformed") from None


def _limited(terms: float) -> None:
    if terms > _MOST_TERMS:
        raise ValueError(f"a formula has over {_MOST_TERMS} terms")


def _expanded(expr: Any) -> float:
    """sympy multiplies out what it divides."""
    if expr.is_Pow and expr.exp.is_Integer:
        power = abs(int(expr.exp))
        return math.comb(int(_expanded(expr.base)) + power - 1, power)
    if expr.is_Add or expr.is_Mul:
        terms = [*map(_expanded, expr.args)]
        return sum(terms) if expr.is_Add else math.prod(terms)
    return 1


def _is_float(data: Any) -> bool:
    return isinstance(data, float) or (
        isinstance(data, list) and any(name in _GIVING_FLOATS for name in data[:1])
    )


def _terms(data: Any) -> float:
    match data:
        case ["Pow" | "PowByNatural", base, int(exponent)]:
            return max(abs(exponent), 1) * _terms(base)
        case ["Pow" | "PowByNatural", *_]:
            raise ValueError("a formula has a power that varies")
        case ["FloatPow", *parts] if not any(map(_is_float, parts)):
            raise ValueError("a formula has a power of integers that is not bounded")
        case [str(name), *parts] if name in _FUNCTIONS:
            return 1 + sum(map(_terms, parts))
        case str(name) if re.fullmatch(r"[a-z]{1,2}\d{1,9}", name, re.ASCII):
            return 1
        case int() | float() if abs(data) < 2**63:
            return 1
    raise ValueError("a formula is malformed")


def _built(data: Any) -> Any:
    if isinstance(data, list):
        _limited(_expanded(expr := _FUNCTIONS[data[0]](*map(_built, data[1:]))))
        return expr
    if isinstance(data, str):
        return sympy.Symbol(data, integer=True)
    return sympy.Float(data) if isinstance(data, float) else sympy.Integer(data)
