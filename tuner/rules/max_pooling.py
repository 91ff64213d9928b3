"""Max pooling, and its gradient as a gather. Of equals the first wins, and of NaNs the last."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tunesmith.compiler.primitives import stored
from tunesmith.rules.bands import (
    MOST_UNROLLED,
    PLACES_LIMIT,
    Band,
    all_terms,
    along,
    as_in_memory,
    gathered,
    memory_order,
    numbers,
    one_term,
    overlap_added,
    passes,
    suits,
    tables_of,
    terms_of,
)
from tunesmith.rules.pooling import SEPARABLE, Sizes, adaptive_sizes, pooling_slides
from tunesmith.rules.registry import rule
from tunesmith.rules.windows import (
    adaptive_windows_over,
    places_in,
    places_in_adaptive,
    windows_over,
)

aten = torch.ops.aten

Maxima = tuple[Tensor, Tensor]  # values, and their offsets from the corner of the window


def _unrolled(
    x: Tensor, carried: Tensor | None, dim: int, bands: Sequence[Band], steps: Sizes
) -> Maxima:
    tables = tables_of(bands, x)

    def candidate(term: Sequence[int]) -> Maxima:
        reads = one_term(tables, term)
        values = gathered(x, dim, reads, -math.inf)
        offset = sum(tap * b.gap * step for tap, b, step in zip(term, bands, steps, strict=True))
        if carried is None:
            return values, torch.full_like(values, offset, dtype=torch.int32)
        return values, gathered(carried, dim, reads) + offset

    (best, found), *others = map(candidate, terms_of(tables))
    for values, offsets in others:
        wins = (values > best) | values.isnan()
        best, found = torch.where(wins, values, best), torch.where(wins, offsets, found)
    return best, found


def _reduced(
    x: Tensor, carried: Tensor | None, dim: int, bands: Sequence[Band], steps: Sizes
) -> Maxima:
    reads, rank = all_terms(tables_of(bands, x)), len(bands)
    taps = list(range(dim + rank, dim + 2 * rank))
    values = gathered(x, dim, reads, -math.inf)
    offsets: Any = 0 if carried is None else gathered(carried, dim, reads)
    for tap, band, step in zip(taps, bands, steps, strict=True):
        offsets = offsets + along(numbers(band.width, x) * (band.gap * step), tap, values.dim())
    best = values.amax(taps, keepdim=True)
    # Complemented, the last NaN's offset is the least of all.
    ranks = torch.where(values == best, offsets, PLACES_LIMIT)
    least = torch.where(values.isnan(), ~offsets, ranks).amin(taps)
    return best.squeeze(taps), torch.where(least < 0, ~least, least)


def _steps(bands: Sequence[Band]) -> list[int]:
    return [math.prod(band.size for band in bands[dim + 1 :]) for dim in range(len(bands))]


def _starts(bands: Sequence[Band], like: Tensor) -> list[Tensor]:
    return [table.places for table in one_term(tables_of(bands, like), [0] * len(bands))]


def _maxima(x: Tensor, bands: Sequence[Band], separable: bool) -> tuple[Tensor, Tensor]:
    channels, first = as_in_memory(x, len(bands))
    best, found, steps = x.movedim(1, channels), None, _steps(bands)
    for dim, group in reversed(passes(first, bands, separable)):
        if found is not None:
            best, found = stored(best), stored(found)
        find = _unrolled if math.prod(b.width for b in group) <= MOST_UNROLLED else _reduced
        best, found = find(best, found, dim, group, steps[dim - first :][: len(group)])
    assert found is not None
    best, found = best.movedim(channels, 1), found.movedim(channels, 1)
    corner: Any = 0
    first_inside: Any = 0
    for start, band, step in zip(_starts(bands, x), bands, steps, strict=True):
        skipped = ((-start).clamp(min=0) + (band.gap - 1)) // band.gap * band.gap
        corner, first_inside = corner + start * step, first_inside + (start + skipped) * step
    # Where nothing beats the padding, the padding must still not win.
    return best, torch.where(best == -math.inf, first_inside, corner + found).long()


def _gradient(grad: Tensor, indices: Tensor, bands: Sequence[Band], over: Sequence[Band]) -> Tensor:
    # A byte for each window, worked out once, leaves one comparison for each term of the gather.
    winner: Any = 0
    for start, band, step in zip(_starts(bands, grad), bands, _steps(bands), strict=True):
        place = (indices.int() // step) % band.size
        winner = winner * band.width + (place - start) // band.gap
    widths, order = [band.width for band in bands], memory_order(grad)
    taps = math.prod(widths)
    winner = stored(winner.to(torch.int8 if taps <= 128 else torch.int32), order)
    each_tap = (..., *[None] * len(bands))
    wins = winner[each_tap] == numbers(taps, grad).view(widths)
    columns = torch.where(wins, stored(grad, order)[each_tap], 0)
    return overlap_added(columns, over, grad).to(grad.dtype)


def _can_index(bands: Sequence[Band]) -> bool:
    """A dilated window can step over the whole input, and then has no index."""
    padded = math.prod(band.size + band.width * band.gap for band in bands)
    return bool(bands) and padded < PLACES_LIMIT and all(b.gap <= b.size for b in bands)


def _can_gather(bands: Sequence[Band], over: Sequence[Band]) -> bool:
    return _can_index(bands) and math.prod(band.width for band in over) <= MOST_UNROLLED


def _sliding(*args: Any) -> tuple[list[Band], list[Band]]:
    slides = pooling_slides(*args)
    return [*map(places_in, slides)], [*map(windows_over, slides)]


def _adaptive(x: Tensor, pooled: Sizes) -> tuple[list[Band], list[Band]]:
    pairs = adaptive_sizes(x, pooled)
    return [places_in_adaptive(*p) for p in pairs], [adaptive_windows_over(*p) for p in pairs]


def _is_max(*args: Any, separable: bool) -> bool:
    """Floats; separable where windows of 9 or more overlap."""
    bands, _ = _sliding(*args)
    return _can_index(bands) and suits(bands, separable)


@rule(
    aten.max_pool2d_with_indices.default,
    aten.max_pool3d_with_indices.default,
    params=SEPARABLE,
    when=_is_max,
)
def window_maxima(x: Tensor, *settings: Any, separable: bool) -> tuple[Tensor, Tensor]:
    """Finds values and indices together, in one pass or in one for each dimension."""
    return _maxima(x, _sliding(x, *settings)[0], separable)


def _is_max_gradient(grad: Tensor, *args: Any) -> bool:
    """Floats, with at most 32 windows over a place."""
    return _can_gather(*_sliding(*args[:-1]))


@rule(
    aten.max_pool2d_with_indices_backward.default,
    aten.max_pool3d_with_indices_backward.default,
    when=_is_max_gradient,
)
def gathered_max_gradient(grad: Tensor, *args: Any) -> Tensor:
    """Has each place sum the gradients of the windows that it won."""
    return _gradient(grad, args[-1], *_sliding(*args[:-1]))


def _is_adaptive_max(x: Tensor, pooled: Sizes, *, separable: bool) -> bool:
    """Floats; separable where windows of 9 or more overlap."""
    bands, _ = _adaptive(x, pooled)
    return _can_index(bands) and suits(bands, separable)


@rule(
    aten.adaptive_max_pool2d.default,
    aten.adaptive_max_pool3d.default,
    params=SEPARABLE,
    when=_is_adaptive_max,
)
def adaptive_window_maxima(x: Tensor, pooled: Sizes, *, separable: bool) -> tuple[Tensor, Tensor]:
    """Finds values and indices in generated code, masking windows shorter than the longest."""
    return _maxima(x, _adaptive(x, pooled)[0], separable)


def _is_adaptive_max_gradient(grad: Tensor, x: Tensor, indices: Tensor) -> bool:
    """Floats, with at most 32 windows over a place."""
    return _can_gather(*_adaptive(x, grad.shape))


@rule(
    aten.adaptive_max_pool2d_backward.default,
    aten.adaptive_max_pool3d_backward.default,
    when=_is_adaptive_max_gradient,
)
def gathered_adaptive_max_gradient(grad: Tensor, x: Tensor, indices: Tensor) -> Tensor:
    """Has each place sum the gradients of the windows that it won."""
    return _gradient(grad, indices, *_adaptive(x, grad.shape))
