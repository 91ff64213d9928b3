"""Tensors that have a size, layout and device but no memory, and sizes that are symbols."""

import functools
from typing import Any

import sympy
import torch
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._sympy.symbol import SymT, symbol_is_type

from tunesmith.compiler.constraint import Constraint
from tunesmith.graph.symbolic import Point

_UNBACKED = (SymT.UNBACKED_INT, SymT.UNBACKED_FLOAT)  # the code itself checks these as it runs


def fake_mode() -> Any:
    """A new one for each trace, so that its guards are its own."""
    return FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)


shared_fake_mode = functools.cache(fake_mode)


class Symbols:
    """A trace's dynamic sizes. What it assumes of them never makes Dynamo recompile."""

    def __init__(self, hints: Point) -> None:
        self.mode = fake_mode()
        self.numbers = [self._number(place, hint) for place, hint in enumerate(hints)]
        self.names = [number.node.expr for number in self.numbers]

    def _number(self, place: int, hint: int) -> torch.SymInt:
        env, source = self.mode.shape_env, ConstantSource(f"size{place}")
        # A size of 0 or 1 is never dynamic, but a counter may be.
        create = env.create_symbol if hint > 1 else env.create_unspecified_symbol
        symbol = create(hint, source, DimDynamic.DYNAMIC)
        number: torch.SymInt = env.create_symintnode(symbol, hint=hint, source=source)
        return number

    def constant(self, value: int) -> torch.SymInt:
        """AOTAutograd would make a new symbol of a plain integer."""
        return torch.SymInt(SymNode(sympy.Integer(value), self.mode.shape_env, int, value))

    def real(self, name: str, hint: float) -> Any:
        """A float that varies. Code that assumes anything of it is never taken to be valid."""
        env, source = self.mode.shape_env, ConstantSource(name)
        symbol = env.create_unspecified_symbol(hint, source, DimDynamic.DYNAMIC)
        return env.create_symfloatnode(symbol, hint=hint, source=source)

    @property
    def assumed(self) -> Constraint:
        """Where the code that was traced so far is valid."""
        env = self.mode.shape_env
        known = {symbol for symbol in env.var_to_range if not symbol_is_type(symbol, _UNBACKED)}
        clauses = [guard.expr for guard in env.guards]
        for name in self.names:
            ends = env.var_to_range[name]
            bounds = [(sympy.Ge, ends.lower), (sympy.Le, ends.upper)]
            clauses += [is_(name, end, evaluate=False) for is_, end in bounds if end.is_Integer]
        clauses += [sympy.Eq(*pair) for pair in env.replacements.items() if pair[0] in known]
        return Constraint(self.names, clauses)
