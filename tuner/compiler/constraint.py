"""Conditions on sizes, in the one vocabulary of `torch.utils._sympy.reference`.

A rule's `when`, its body and Inductor all state them by comparing symbolic sizes. They are then
evaluated three ways: over a range, on numbers, and on tensors of many sizes at once.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis, TensorReferenceAnalysis
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from tunesmith.graph.symbolic import Point

# How an analysis says that it lacks an operation. Such a clause is taken not to hold.
_UNDECIDED = (AssertionError, AttributeError, KeyError, NotImplementedError, ZeroDivisionError)


class _OnTensors(TensorReferenceAnalysis):
    @staticmethod
    def mod(x: Any, y: Any) -> Any:
        return torch.remainder(x, y)  # sizes have no sign for C and Python to disagree about

    python_mod = mod


def evaluate(expr: Any, values: Mapping[Any, Any]) -> Any:
    """A formula on numbers, or on symbolic numbers under a trace."""
    return sympy_interp(PythonReferenceAnalysis, dict(values), expr)


@dataclass(frozen=True)
class Constraint:
    symbols: Sequence[Any]
    clauses: Sequence[Any]

    def holds(self, point: Point) -> bool:
        values = dict(zip(self.symbols, point, strict=True))
        try:
            return all(evaluate(clause, values) for clause in self.clauses)
        except _UNDECIDED:
            return False

    def holds_for_each(self, points: Sequence[Point]) -> Tensor:
        columns = dict(zip(self.symbols, torch.tensor(points, device="cpu").T, strict=True))
        holding = torch.ones(len(points), dtype=torch.bool, device="cpu")
        try:
            for clause in self.clauses:
                holding &= sympy_interp(_OnTensors, columns, clause)
        except _UNDECIDED:
            return torch.tensor([*map(self.holds, points)], device="cpu")
        return holding

    def within(self, low: Point, high: Point) -> "Constraint":
        """What is left to check where the first symbols are known to lie between these."""
        ranges = dict(zip(self.symbols, map(ValueRanges, low, high), strict=False))

        def is_proved(clause: Any) -> bool:
            try:
                is_bounded = clause.free_symbols <= ranges.keys()
                return is_bounded and bound_sympy(clause, ranges).lower is sympy.true
            except _UNDECIDED:
                return False

        return replace(self, clauses=[c for c in self.clauses if not is_proved(c)])
