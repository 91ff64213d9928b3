"""Reading, for each place of a result, a few neighbouring places of a tensor.

Places are integer arithmetic on `arange`, which Inductor folds into the addresses of its loads.
Every term has the result's size, so whatever Inductor decides to store fuses back together.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor

from tunesmith.compiler.primitives import stored
from tunesmith.rules.precision import widened

aten = torch.ops.aten

MOST_UNROLLED = 32  # 5 by 5, or 3 cubed; more terms than this make a reduction
PLACES_LIMIT = 2**30  # places are int32, with room for the sums that give them
_FEWEST_TO_SEPARATE = 9  # below 3 by 3, a second pass saves no reads


class Table(NamedTuple):
    """Each tensor has a row for each term, and a column for each place of the result."""

    places: Tensor
    inside: Tensor | None = None  # None: all of them
    weights: Tensor | None = None
    taps: Tensor | None = None  # where places are windows: the position within each


class Band(NamedTuple):
    """Along one dimension, each of `count` results reads `width` of `size` places."""

    size: int
    count: int  # type: ignore[assignment]
    width: int
    table: Callable[[Tensor, Tensor], Table]  # from the numbers of the terms and of the results
    gap: int = 1  # between the places of one result


def unchanged(size: int) -> Band:
    return Band(size, size, 1, lambda term, place: Table(place))


def numbers(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=torch.int32, device=like.device)


def tables_of(bands: Sequence[Band], like: Tensor) -> list[Table]:
    def built(band: Band) -> Table:
        parts = band.table(numbers(band.width, like)[:, None], numbers(band.count, like))
        full = [None if part is None else part.expand(band.width, band.count) for part in parts]
        return Table._make(full)

    return [built(band) for band in bands]


def along(values: Tensor, dim: int, rank: int) -> Tensor:
    return values.reshape([-1 if each == dim else 1 for each in range(rank)])


def terms_of(tables: Sequence[Table]) -> Iterator[tuple[int, ...]]:
    return itertools.product(*(range(table.places.shape[0]) for table in tables))


def gathered(x: Tensor, dim: int, tables: Sequence[Table], fill: float = 0) -> Tensor:
    """`x` at places that broadcast together, in its dimensions from `dim`; `fill` outside."""
    places = [table.places for table in tables]
    places += [table.taps for table in tables if table.taps is not None]
    indices = [*[None] * dim, *places]
    if masks := [table.inside for table in tables if table.inside is not None]:
        after = x.shape[len(indices) :]
        size = (*x.shape[:dim], *torch.broadcast_shapes(*(p.shape for p in places)), *after)
        # Expanded first: Inductor stores a long expression that is broadcast.
        masks = [mask[..., *[None] * len(after)].expand(size) for mask in masks]
        mask = functools.reduce(operator.and_, masks)
        return cast(Tensor, aten._unsafe_masked_index(x, mask, indices, fill))
    return cast(Tensor, aten._unsafe_index(x, indices))


def _mapped(table: Table, change: Callable[[Tensor], Tensor]) -> Table:
    return Table._make(None if part is None else change(part) for part in table)


def one_term(tables: Sequence[Table], term: Sequence[int]) -> list[Table]:
    """One row of each table, in a dimension of its own."""

    def row(dim: int) -> Table:
        return _mapped(tables[dim], lambda part: along(part[term[dim]], dim, len(tables)))

    return [row(dim) for dim in range(len(tables))]


def all_terms(tables: Sequence[Table]) -> list[Table]:
    """The tables laid over a dimension for each one's results, then one for each one's terms."""

    def laid_out(dim: int) -> Table:
        others = [None] * (len(tables) - 1)
        at = (*others[:dim], slice(None), *others, slice(None), *others[dim:])
        return _mapped(tables[dim], lambda part: part.T[at])

    return [laid_out(dim) for dim in range(len(tables))]


def is_channels_last(x: Tensor) -> bool:
    return x.dim() > 2 and x.shape[1] > 1 and x.stride(1) == 1


def memory_order(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim()), 1] if is_channels_last(x) else list(range(x.dim()))


def as_in_memory(x: Tensor, rank: int) -> tuple[int, int]:
    """Where dimension 1 goes for loops to follow memory, and where the last `rank` then start."""
    return (-1, 1) if is_channels_last(x) and x.dim() == rank + 2 else (1, x.dim() - rank)


def passes(first: int, bands: Sequence[Band], separable: bool) -> list[tuple[int, list[Band]]]:
    """The bands, for the dimensions from `first`, in groups that each make one pass over memory."""
    if not separable:
        return [(first, list(bands))]
    return [(first + dim, [band]) for dim, band in enumerate(bands)]


def suits(bands: Sequence[Band], separable: bool) -> bool:
    """Has one pass for each dimension, or one for all, a chance of being the faster?"""
    if not bands or any(max(band.size, band.count) >= PLACES_LIMIT for band in bands):
        return False
    terms = math.prod(band.width for band in bands)
    rereads = math.prod(band.width * band.count / band.size for band in bands)
    can_separate = sum(band.width > 1 for band in bands) > 1 and terms >= _FEWEST_TO_SEPARATE
    if separable:
        return can_separate and rereads > 2
    return terms <= MOST_UNROLLED or not can_separate or rereads <= 4


def weighted_sums(x: Tensor, bands: Sequence[Band], separable: bool) -> Tensor:
    """The linear map that the bands describe, on the last dimensions of `x`."""
    channels, first = as_in_memory(x, len(bands))
    steps = passes(first, bands, separable)
    # Rows first, while the innermost dimension is still whole; but last if that multiplies them.
    if math.prod(band.count for band in bands) > math.prod(band.size for band in bands):
        steps.reverse()
    total = x.movedim(1, channels)
    for number, (dim, group) in enumerate(steps):
        source = stored(total) if number else total
        tables = tables_of(group, x)
        unrolled = math.prod(band.width for band in group) <= MOST_UNROLLED
        total = (_unrolled_sum if unrolled else _reduced_sum)(source, dim, tables)
    return total.movedim(channels, 1).to(x.dtype)


def _weighted(values: Tensor, weights: Tensor | None, end: int) -> Tensor:
    """`weights` line up with the dimensions before `end`."""
    return values if weights is None else values * weights[..., *[None] * (values.dim() - end)]


def _unrolled_sum(
    x: Tensor, dim: int, tables: Sequence[Table], term: tuple[int, ...] = ()
) -> Tensor:
    if len(term) == len(tables):
        return widened(gathered(x, dim, one_term(tables, term)))
    table = tables[len(term)]
    parts = (
        _weighted(
            _unrolled_sum(x, dim, tables, (*term, row)),
            None if table.weights is None else table.weights[row],
            dim + len(term) + 1,
        )
        for row in range(table.places.shape[0])
    )
    return functools.reduce(operator.add, parts)


def _reduced_sum(x: Tensor, dim: int, tables: Sequence[Table]) -> Tensor:
    laid_out, end = all_terms(tables), dim + 2 * len(tables)
    values = widened(gathered(x, dim, laid_out))
    # One product: with several, Inductor could store the windows between them.
    if weights := [table.weights for table in laid_out if table.weights is not None]:
        values = _weighted(values, functools.reduce(operator.mul, weights), end)
    return values.sum(list(range(end - len(tables), end)))


def overlap_added(columns: Tensor, bands: Sequence[Band], like: Tensor | None = None) -> Tensor:
    """Windows (..., *counts, *taps) added into the places that they cover, in the layout of `like`.

    It is a gather, so it needs no atomics, and `columns` is never stored if it is cheap.
    """
    channels, dim = (
        as_in_memory(like, len(bands)) if like is not None else (1, columns.dim() - 2 * len(bands))
    )
    tables, source = tables_of(bands, columns), columns.movedim(1, channels)
    parts = (widened(gathered(source, dim, one_term(tables, term))) for term in terms_of(tables))
    total: Tensor = functools.reduce(operator.add, parts)
    return total if channels == 1 else total.movedim(channels, 1)
