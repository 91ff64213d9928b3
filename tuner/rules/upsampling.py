"""Nearest-neighbour resizing as a broadcast, and its gradient as a sum or a gather."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from tunesmith.rules.bands import PLACES_LIMIT, Band, Table, suits, unchanged, weighted_sums
from tunesmith.rules.pooling import SEPARABLE, Sizes
from tunesmith.rules.precision import are_plain_floats, widened
from tunesmith.rules.registry import rule

aten = torch.ops.aten

_LONGEST = 2**21  # ATen finds a source in float32, which blurs places beyond this
_LARGEST_FACTOR = 40  # 41 times the float32 nearest to 1/41 is less than 1


def _operators(name: str) -> list[object]:
    return [getattr(aten, name.format(rank)).default for rank in (1, 2, 3)]


_NEAREST = _operators("upsample_nearest{}d")
_EXACT = _operators("_upsample_nearest_exact{}d")
_NEAREST_BACKWARD = _operators("upsample_nearest{}d_backward")
_EXACT_BACKWARD = _operators("_upsample_nearest_exact{}d_backward")


def resizings(old: Sizes, new: Sizes, scales: Sequence[float | None]) -> list[tuple[int, int]]:
    """The old and new size of each dimension; empty if a scale is not their ratio."""
    pairs = list(zip(old[2:], new, strict=True))
    agree = all(
        not scale or math.isclose(scale, _ratio(after, before), rel_tol=1e-12)
        for scale, (before, after) in zip(scales, pairs, strict=False)
    )
    return pairs if agree and all(max(pair) < _LONGEST for pair in pairs) else []


def _ratio(after: int, before: int) -> float:
    # A whole factor is known without fixing a dynamic size.
    return int(after // before) if after % before == 0 else int(after) / int(before)


def _are_whole(pairs: Sequence[tuple[int, int]]) -> bool:
    whole = (new % old == 0 and new <= old * _LARGEST_FACTOR for old, new in pairs)
    return bool(pairs) and all(whole)


def _grows_by_whole_factors(x: Tensor, size: Sizes, *scales: float | None) -> bool:
    """Whole factors up to 40."""
    return x.numel() > 0 and _are_whole(resizings(x.shape, size, scales))


@rule(*_NEAREST, *_EXACT, when=_grows_by_whole_factors)
def broadcast_nearest(x: Tensor, size: Sizes, *scales: float | None) -> Tensor:
    """Repeats each element by broadcasting."""
    spread = x[:, :, *[slice(None), None] * len(size)]
    return spread.expand(_blocks(x.shape, size)).reshape(*x.shape[:2], *size)


def _blocks(old: Sizes, new: Sizes) -> list[int]:
    pairs = zip(old[2:], new, strict=True)
    return [*old[:2], *(n for before, after in pairs for n in (before, after // before))]


def _grew_by_whole_factors(grad: Tensor, size: Sizes, old: Sizes, *scales: float | None) -> bool:
    """Floats, and whole factors up to 40."""
    return are_plain_floats(grad) and _are_whole(resizings(old, size, scales))


@rule(*_NEAREST_BACKWARD, *_EXACT_BACKWARD, when=_grew_by_whole_factors)
def summed_blocks(grad: Tensor, size: Sizes, old: Sizes, *scales: float | None) -> Tensor:
    """Sums the block of gradients that each element was repeated into."""
    blocks = widened(grad).reshape(_blocks(old, size))
    return blocks.sum(list(range(3, blocks.dim(), 2))).to(grad.dtype)


def _copies(old: int, new: int, shift: float) -> Band:
    """The new places that copy an old one, by ATen's own float32 arithmetic."""
    old, new = int(old), int(new)

    def table(term: Tensor, place: Tensor) -> Table:
        copy = place * new // old + (term - 1)  # one early, for the shift and for rounding
        source = ((copy.float() + shift) * (old / new)).int().clamp(max=old - 1)
        return Table(copy, (copy >= 0) & (copy < new) & (source == place))

    return unchanged(old) if old == new else Band(new, old, -(-new // old) + 2, table)


def _grew_unevenly(
    grad: Tensor, size: Sizes, old: Sizes, *scales: float | None, separable: bool
) -> bool:
    """Floats, and factors that are not all whole; not float64, whose places round otherwise."""
    if not are_plain_floats(grad) or grad.dtype == torch.float64:
        return False
    pairs = resizings(old, size, scales)
    fits = all(before * after < PLACES_LIMIT for before, after in pairs)
    return fits and not _are_whole(pairs) and suits([_copies(*p, 0) for p in pairs], separable)


@rule(*_NEAREST_BACKWARD, params=SEPARABLE, when=_grew_unevenly)
def gathered_nearest_gradient(
    grad: Tensor, size: Sizes, old: Sizes, *scales: float | None, separable: bool
) -> Tensor:
    """Has each element sum the gradients of its copies."""
    return weighted_sums(grad, [_copies(*p, 0) for p in resizings(old, size, scales)], separable)


@rule(*_EXACT_BACKWARD, params=SEPARABLE, when=_grew_unevenly)
def gathered_nearest_exact_gradient(
    grad: Tensor, size: Sizes, old: Sizes, *scales: float | None, separable: bool
) -> Tensor:
    """Has each element sum the gradients of its copies."""
    return weighted_sums(grad, [_copies(*p, 0.5) for p in resizings(old, size, scales)], separable)
