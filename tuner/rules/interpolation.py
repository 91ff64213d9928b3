"""Linear and cubic resizing, and their gradients as gathers.

A new place lies at a ratio of integers among the old ones, so its neighbours are direct loads.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tunesmith.compiler.primitives import stored
from tunesmith.rules.bands import PLACES_LIMIT, Band, Table, suits, unchanged, weighted_sums
from tunesmith.rules.pooling import SEPARABLE, Sizes
from tunesmith.rules.precision import are_plain_floats
from tunesmith.rules.registry import rule
from tunesmith.rules.upsampling import resizings

aten = torch.ops.aten

_LINEAR, _CUBIC = 1, 2  # neighbours on each side
_FLOAT32_PLACES = 2**23
_SHARPNESS = -0.75  # of ATen's cubic kernel


class _Line(NamedTuple):
    """New place p lies at (step * p + start) / unit."""

    old: int
    new: int
    step: int
    start: int
    unit: int
    reach: int
    dtype: torch.dtype


def _line(old: int, new: int, align_corners: bool, reach: int, dtype: torch.dtype) -> _Line:
    if new % old == 0 and not align_corners:  # known without fixing a dynamic size
        factor = int(new // old)
        return _Line(old, new, 2, 1 - factor, 2 * factor, reach, dtype)
    before, after = int(old) - align_corners, int(new) - align_corners
    common = math.gcd(before, after) or 1
    before, after = before // common, after // common
    start = 0 if align_corners else before - after
    return _Line(old, new, 2 * before, start, 2 * after, reach, dtype)


def _neighbour(line: _Line, place: Tensor, term: Tensor | int) -> tuple[Tensor, Tensor]:
    """The old place that is this term of a new place, and its weight."""
    at = place * line.step + line.start
    if line.reach == _LINEAR and line.start < 0:
        at = at.clamp(min=0)
    # Counted from the place before the first, so that nothing negative is divided.
    neighbour = (at + line.unit) // line.unit + (term - line.reach)
    distance = (at - neighbour * line.unit).to(line.dtype).abs() / line.unit
    if line.reach == _LINEAR:
        weight = 1 - distance
    else:
        near = ((_SHARPNESS + 2) * distance - (_SHARPNESS + 3)) * distance * distance + 1
        far = (((distance - 5) * distance + 8) * distance - 4) * _SHARPNESS
        weight = torch.where(distance <= 1, near, far)
    return neighbour.clamp(0, line.old - 1), weight


def _sources(line: _Line) -> Band:
    def table(term: Tensor, place: Tensor) -> Table:
        places, weights = _neighbour(line, place, term)
        return Table(places, weights=weights if line.reach == _LINEAR else stored(weights))

    return Band(line.old, line.new, 2 * line.reach, table)


def _readers(line: _Line) -> Band:
    # New places before the first old one read the second too, with weight 0, and pass NaN to it.
    lead = max(-line.start, 0) if line.reach == _LINEAR else 0
    width = -(-(2 * line.reach * line.unit + lead) // line.step)

    def table(term: Tensor, place: Tensor) -> Table:
        end = ((place + line.reach) * line.unit + (line.step - 1 - line.start)) // line.step
        reader = end + (term - width)
        reaches = reader * line.step + line.start >= (place - line.reach) * line.unit
        if lead:
            reaches = reaches | (place == 1)
        # Stored, or Inductor spends seconds on simplifying the weights as if they were addresses.
        known = stored(reader).clamp(min=0)
        # At an edge, several terms of one reader fall on the same place.
        terms = (_neighbour(line, known, each) for each in range(2 * line.reach))
        weights = functools.reduce(operator.add, (w * (at == place) for at, w in terms))
        return Table(reader, reaches & (reader >= 0) & (reader < line.new), stored(weights))

    return Band(line.new, line.old, width, table)


def _bands(
    make: Callable[[_Line], Band],
    reach: int,
    x: Tensor,
    size: Sizes,
    old: Sizes,
    align_corners: bool,
    *scales: float | None,
) -> Sequence[Band]:
    """Empty where no rule applies."""
    if not are_plain_floats(x):
        return []
    dtype = torch.promote_types(x.dtype, torch.float32)
    pairs = resizings(old, size, () if align_corners else scales)
    lines = [_line(*pair, align_corners, reach, dtype) for pair in pairs]
    if all(line.old == line.new for line in lines) or not all(map(_is_countable, lines)):
        return []
    # Where a size stays, only ATen's CPU kernel leaves out the neighbour of weight 0, and its NaN.
    skips = x.is_cpu and reach == _LINEAR
    return [unchanged(line.old) if skips and line.old == line.new else make(line) for line in lines]


def _is_countable(line: _Line) -> bool:
    largest = line.unit * (line.old + 2 * line.reach) + line.step * line.new
    # ATen rounds a place to float32 to find its neighbours, which shows in float64 past this.
    limit = _FLOAT32_PLACES if line.dtype == torch.float64 else PLACES_LIMIT
    return line.step > 0 and line.unit > 0 and largest < limit


def _is_linear(x: Tensor, size: Sizes, *others: Any) -> bool:
    """Floats whose size changes by the scale given."""
    return suits(_bands(_sources, _LINEAR, x, size, x.shape, *others), separable=False)


@rule(
    aten.upsample_linear1d.default,
    aten.upsample_bilinear2d.default,
    aten.upsample_trilinear3d.default,
    when=_is_linear,
)
def direct_linear(x: Tensor, size: Sizes, *others: Any) -> Tensor:
    """Finds each place's neighbours by integer arithmetic, so that it loads them directly."""
    return weighted_sums(x, _bands(_sources, _LINEAR, x, size, x.shape, *others), separable=False)


def _is_cubic(x: Tensor, size: Sizes, *others: Any, separable: bool) -> bool:
    """Floats whose size changes by the scale given."""
    return suits(_bands(_sources, _CUBIC, x, size, x.shape, *others), separable)


@rule(aten.upsample_bicubic2d.default, params=SEPARABLE, when=_is_cubic)
def direct_cubic(x: Tensor, size: Sizes, *others: Any, separable: bool) -> Tensor:
    """Loads each place's neighbours directly, and takes their weights from a table."""
    return weighted_sums(x, _bands(_sources, _CUBIC, x, size, x.shape, *others), separable)


def _is_linear_gradient(*args: Any, separable: bool) -> bool:
    """Floats whose size changes by the scale given."""
    return suits(_bands(_readers, _LINEAR, *args), separable)


@rule(
    aten.upsample_linear1d_backward.default,
    aten.upsample_bilinear2d_backward.default,
    aten.upsample_trilinear3d_backward.default,
    params=SEPARABLE,
    when=_is_linear_gradient,
)
def gathered_linear_gradient(grad: Tensor, *others: Any, separable: bool) -> Tensor:
    """Has each element sum the gradients of the places that read it, with no atomics."""
    return weighted_sums(grad, _bands(_readers, _LINEAR, grad, *others), separable)


def _is_cubic_gradient(*args: Any, separable: bool) -> bool:
    """Floats whose size changes by the scale given."""
    return suits(_bands(_readers, _CUBIC, *args), separable)


@rule(aten.upsample_bicubic2d_backward.default, params=SEPARABLE, when=_is_cubic_gradient)
def gathered_cubic_gradient(grad: Tensor, *others: Any, separable: bool) -> Tensor:
    """Has each element sum the gradients of the places that read it, with no atomics."""
    return weighted_sums(grad, _bands(_readers, _CUBIC, grad, *others), separable)
