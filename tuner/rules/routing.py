"""The few best elements of short rows, as in expert routing, without a sort."""

import torch
from torch import Tensor

from tunesmith.compiler.layouts import hint
from tunesmith.rules.registry import rule

aten = torch.ops.aten

_MOST_PICKS = 16  # each is one more reduction in the kernel
_LONGEST_ROW = 4096  # that stays in registers or cache between picks
_PLACE_BITS = 15  # Triton folds places into 32-bit arithmetic, whatever their type
_INTEGERS = (torch.int8, torch.uint8, torch.int16, torch.int32)
_FLOATS = (torch.float16, torch.bfloat16, torch.float32)


def _picks_few(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> bool:
    """Sorted results, k up to 16, rows up to 4096, and types of up to 32 bits."""
    if x.dtype not in _INTEGERS + _FLOATS or x.dim() == 0 or hint(x.numel()) == 0:
        return False
    return sorted and 0 < k <= _MOST_PICKS and x.shape[dim] <= _LONGEST_ROW


@rule(aten.topk.default, when=_picks_few)
def repeated_maximum(
    x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    """Packs each value and its index into one distinct integer, and takes k maxima of those."""
    rows = x.movedim(dim, -1)
    packed, last = torch.int64 if x.itemsize == 4 else torch.int32, (1 << _PLACE_BITS) - 1
    ranks = _ranks(rows) if largest else ~_ranks(rows)
    places = torch.arange(rows.shape[-1], device=x.device, dtype=packed)
    keys = (ranks.to(packed) << _PLACE_BITS) | (last - places)  # of equal values, the first wins
    picks = [keys.amax(-1, keepdim=True)]
    while len(picks) < k:
        left = torch.where(keys < picks[-1], keys, torch.iinfo(packed).min)
        picks.append(left.amax(-1, keepdim=True))
    best = torch.cat(picks, -1)
    values = _values((best if largest else ~best) >> _PLACE_BITS, x.dtype)
    return values.movedim(-1, dim), (last - (best & last)).long().movedim(-1, dim)


def _bits_of(dtype: torch.dtype) -> torch.dtype:
    return torch.int32 if dtype.itemsize == 4 else torch.int16


def _mirrored(bits: Tensor) -> Tensor:
    """Between sign and magnitude, as floats have it, and two's complement. Its own inverse."""
    return torch.where(bits < 0, bits ^ torch.iinfo(bits.dtype).max, bits)


def _ranks(x: Tensor) -> Tensor:
    """Integers in topk's order, which puts a NaN of either sign above infinity."""
    if not x.is_floating_point():
        return x.int()
    bits = x.view(_bits_of(x.dtype))
    return torch.where(x.isnan(), torch.iinfo(bits.dtype).max, _mirrored(bits))


def _values(ranks: Tensor, dtype: torch.dtype) -> Tensor:
    if not dtype.is_floating_point:
        return ranks.to(dtype)
    return _mirrored(ranks.to(_bits_of(dtype))).view(dtype)
