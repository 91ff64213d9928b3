"""Formulas of sizes as JSON. No text is ever parsed as one, since sympy would run it."""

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
_MOST_TERMS = 256  # with powers multiplied out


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
    if _terms(data) > _MOST_TERMS:
        raise ValueError(f"a formula has over {_MOST_TERMS} terms")
    return _built(data)


def _terms(data: Any) -> float:
    match data:
        case ["Pow" | "PowByNatural", base, int(exponent)]:
            return max(abs(exponent), 1) * _terms(base)
        case ["Pow" | "PowByNatural", *_]:
            raise ValueError("a formula has a power that varies")
        case [str(name), *parts] if name in _FUNCTIONS:
            return 1 + sum(map(_terms, parts))
        case str(name) if re.fullmatch(r"[a-z]{1,2}\d{1,9}", name, re.ASCII):
            return 1
        case int() | float() if abs(data) < 2**63:
            return 1
    raise ValueError("a formula is malformed")


def _built(data: Any) -> Any:
    if isinstance(data, list):
        return _FUNCTIONS[data[0]](*map(_built, data[1:]))
    if isinstance(data, str):
        return sympy.Symbol(data, integer=True)
    return sympy.Float(data) if isinstance(data, float) else sympy.Integer(data)
