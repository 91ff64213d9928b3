"""Which tile each worker of a kernel takes, as layouts; and what value ranges prove of the indices.

A worker is a program, or one lane of a program. Kernels get their index expressions by calling
the layouts on symbols, so what a test proves of a layout holds for the kernel.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import sympy
from torch.distributed._pycute.int_tuple import product
from torch.distributed._pycute.layout import Layout
from torch.utils._sympy.functions import FloorDiv, Mod
from torch.utils._sympy.printers import PythonPrinter
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

_WORKER, _TURN = sympy.symbols("worker turn", integer=True, nonnegative=True)
_INT32_LIMIT = 2**31


class Mode(NamedTuple):
    """`extent` positions, each of which lies further along some axes by their `steps`."""

    extent: Any
    steps: Mapping[str, int]


class Span(NamedTuple):
    """The least and the greatest value of an index. The greatest may be infinite."""

    low: Any
    high: Any

    def shifted(self, by: int) -> "Span":
        return Span(self.low + by, self.high + by)

    def scaled(self, by: int) -> "Span":
        return Span(self.low * by, self.high * by)

    def misses(self, size: int) -> bool:
        return bool(self.high < 0 or self.low >= size)


@dataclass(frozen=True)
class TileOrder:
    modes: tuple[Mode, ...]  # over workers, slowest first; only the first extent may be symbolic
    loop: Mode = field(default_factory=lambda: Mode(1, {}))  # over each worker's turns
    lanes: int = 1  # workers in a program
    known: Mapping[Any, Any] = field(default_factory=dict)  # the range of each dynamic size

    def layout(self, axis: str) -> Any:
        """From a worker and its turn to where their tile starts along the axis."""
        counts = tuple(mode.extent for mode in self.modes)
        steps = tuple(mode.steps.get(axis, 0) for mode in self.modes)
        return Layout((counts, self.loop.extent), (steps, self.loop.steps.get(axis, 0)))

    @property
    def programs(self) -> Any:
        return tiles_over(product(tuple(mode.extent for mode in self.modes)), self.lanes)

    def code(self, axis: str) -> str:
        """The layout as an expression in `worker` and `turn`."""
        return str(PythonPrinter().doprint(self._start(axis)))

    def span(self, axis: str, block: int = 1) -> Span:
        """Of the places in all tiles, those of the last program's spare lanes too."""
        ranges = {
            _WORKER: ValueRanges(0, self.workers.high),
            _TURN: ValueRanges(0, self.loop.extent - 1),
        }
        found = bound_sympy(self._start(axis) + block - 1, ranges)
        return Span(0, found.upper)

    @property
    def workers(self) -> Span:
        return Span(0, self._range(self.programs * self.lanes).upper - 1)

    def checks(self, index: str, span: Span, size: Any, size_code: str | None = None) -> list[str]:
        """The comparisons that keep an index within a size, less those that always hold."""
        below = [f"({index} >= 0)"] if span.low < 0 else []
        fits = span.high < self._range(size).lower
        return below if fits else [*below, f"({index} < {size_code or size})"]

    def index_type(self, *tensors: Iterable[tuple[Span, int]]) -> str:
        """For tensors that are each given as the span and stride of every dimension."""
        reaches = [sum(span.high * max(step, 1) for span, step in dims) for dims in tensors]
        fits = all(reach < _INT32_LIMIT for reach in (self.workers.high, *reaches))
        return "tl.int32" if fits else "tl.int64"

    def _start(self, axis: str) -> Any:
        return self.layout(axis)(_Whole(_WORKER), _Whole(_TURN)).value

    def _range(self, size: Any) -> Any:
        return bound_sympy(sympy.sympify(size), dict(self.known))


def tiles_over(size: Any, block: int) -> Any:
    """How many blocks cover a size, which may be symbolic."""
    count = FloorDiv(sympy.sympify(size) + block - 1, sympy.Integer(block))
    return int(count) if count.is_Integer else count


@dataclass(frozen=True)
class _Whole:
    """A symbolic integer for a layout to work on. Sympy's own division would make fractions."""

    value: Any

    def __floordiv__(self, by: int) -> "_Whole":
        return _Whole(FloorDiv(self.value, sympy.Integer(by)))

    def __mod__(self, by: int) -> "_Whole":
        return _Whole(Mod(self.value, sympy.Integer(by)))

    def __mul__(self, by: int) -> "_Whole":
        return _Whole(self.value * by)

    def __add__(self, other: "_Whole | int") -> "_Whole":
        return _Whole(self.value + (other.value if isinstance(other, _Whole) else other))

    __radd__ = __add__
