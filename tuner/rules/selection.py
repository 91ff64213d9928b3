"""Finding the largest elements of long rows through the largest of their blocks."""

import math

import torch
from torch import Tensor

from tunesmith.compiler.layouts import hint
from tunesmith.rules.blocks import BLOCKS, dims_of, has_few_rows
from tunesmith.rules.precision import are_plain_floats
from tunesmith.rules.registry import rule

aten = torch.ops.aten

_SHORTEST_BLOCK = 8  # a second stage over shorter ones is most of the work again
_BLOCK_COUNTS = {"blocks": (16, 64, 256, 1024), "indices": ("carried", "recovered")}


def _is_orderable(x: Tensor) -> bool:
    integers = (torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64)
    return x.dim() > 0 and x.numel() > 0 and (are_plain_floats(x) or x.dtype in integers)


# Floats and integers, in rows of at least 8 elements for each block.
def _has_long_rows(
    x: Tensor, dim: int | None = None, keepdim: bool = False, *, blocks: int, indices: str
) -> bool:
    if not _is_orderable(x):
        return False
    return (x.numel() if dim is None else x.shape[dim]) >= blocks * _SHORTEST_BLOCK


def _two_stages(
    x: Tensor, dim: int | None, keepdim: bool, blocks: int, indices: str, largest: bool
) -> Tensor:
    rows = x.flatten() if dim is None else x.movedim(dim, -1)
    block = math.ceil(rows.shape[-1] / blocks)
    if spare := blocks * block - rows.shape[-1]:
        # Padding can only tie with real elements, and a tie goes to the first.
        if x.is_floating_point():
            losing: float = -math.inf if largest else math.inf
        else:
            losing = torch.iinfo(x.dtype).min if largest else torch.iinfo(x.dtype).max
        rows = aten.constant_pad_nd(rows, [0, spare], losing)
    tiles = rows.unflatten(-1, (blocks, block))
    find = torch.argmax if largest else torch.argmin
    if indices == "carried":
        best, places = tiles.max(-1) if largest else tiles.min(-1)
        winner = find(best, -1, keepdim=True)
        place = places.gather(-1, winner)
    else:  # the first stage keeps values alone, and the winning block is read again
        winner = find(tiles.amax(-1) if largest else tiles.amin(-1), -1, keepdim=True)
        place = find(_take_blocks(tiles, winner), -1)
    found: Tensor = winner * block + place
    if dim is None:
        return found.reshape([1] * x.dim() if keepdim else [])
    return found.movedim(-1, dim) if keepdim else found.squeeze(-1)


def _take_blocks(tiles: Tensor, which: Tensor) -> Tensor:
    return tiles.gather(-2, which.unsqueeze(-1).expand(*which.shape, tiles.shape[-1]))


# Finds the largest of each block, then of those. Indices are carried along, or found again.
@rule(aten.argmax.default, params=_BLOCK_COUNTS, when=_has_long_rows)
def two_stage_argmax(
    x: Tensor, dim: int | None = None, keepdim: bool = False, *, blocks: int, indices: str
) -> Tensor:
    return _two_stages(x, dim, keepdim, blocks, indices, largest=True)


# As `two_stage_argmax`.
@rule(aten.argmin.default, params=_BLOCK_COUNTS, when=_has_long_rows)
def two_stage_argmin(
    x: Tensor, dim: int | None = None, keepdim: bool = False, *, blocks: int, indices: str
) -> Tensor:
    return _two_stages(x, dim, keepdim, blocks, indices, largest=False)


# Sorted results, and at least 2k blocks in a row.
def _skips_most_blocks(
    x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True, *, block: int
) -> bool:
    # Unsorted results come in the kernel's own order, which programs come to depend on.
    return _is_orderable(x) and sorted and k > 0 and x.shape[dim] // block >= 2 * k


@rule(aten.topk.default, params={"block": (8, 16, 32, 64, 128, 256, 512)}, when=_skips_most_blocks)
def block_maxima(
    x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True, *, block: int
) -> tuple[Tensor, Tensor]:
    """The k best elements lie in the k blocks with the best maxima, or past the last block."""
    rows = x.movedim(dim, -1)
    whole = rows.shape[-1] // block * block
    tiles = rows[..., :whole].unflatten(-1, (-1, block))
    best = tiles.amax(-1) if largest else _least_with_nan_last(tiles)
    chosen = best.topk(k, -1, largest).indices
    candidates = _take_blocks(tiles, chosen).flatten(-2)
    if whole < rows.shape[-1]:
        candidates = torch.cat([candidates, rows[..., whole:]], -1)
    values, places = candidates.topk(k, -1, largest)
    in_blocks = chosen.gather(-1, (places // block).clamp(max=k - 1)) * block + places % block
    found = torch.where(places < k * block, in_blocks, places + (whole - k * block))
    return values.movedim(-1, dim), found.movedim(-1, dim)


def _least_with_nan_last(tiles: Tensor) -> Tensor:
    """topk ranks NaN above infinity, where amin would put it first."""
    if not tiles.is_floating_point():
        return tiles.amin(-1)
    missing = tiles.isnan()
    least = torch.where(missing, math.inf, tiles).amin(-1)
    return torch.where(missing.all(-1), math.nan, least)


def _has_few_long_rows(
    x: Tensor, dim: int, keepdim: bool = False, *, blocks: int, indices: str
) -> bool:
    """Floats or integers, in few rows, with blocks of at least 64."""
    if not _is_orderable(x) or not has_few_rows(x, dims_of(x, dim)):
        return False
    return hint(x.shape[dim]) >= blocks * BLOCKS[0]


def _with_values(x: Tensor, dim: int, keepdim: bool, found: Tensor) -> tuple[Tensor, Tensor]:
    values = x.gather(dim, found)
    return (values, found) if keepdim else (values.squeeze(dim), found.squeeze(dim))


@rule(aten.max.dim, params=_BLOCK_COUNTS, when=_has_few_long_rows)
def two_stage_max(
    x: Tensor, dim: int, keepdim: bool = False, *, blocks: int, indices: str
) -> tuple[Tensor, Tensor]:
    """`two_stage_argmax`, and the elements that it finds."""
    return _with_values(x, dim, keepdim, _two_stages(x, dim, True, blocks, indices, largest=True))


@rule(aten.min.dim, params=_BLOCK_COUNTS, when=_has_few_long_rows)
def two_stage_min(
    x: Tensor, dim: int, keepdim: bool = False, *, blocks: int, indices: str
) -> tuple[Tensor, Tensor]:
    """`two_stage_argmin`, and the elements that it finds."""
    return _with_values(x, dim, keepdim, _two_stages(x, dim, True, blocks, indices, largest=False))
