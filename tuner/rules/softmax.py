"""Softmax and its relatives over long rows: statistics by block, then a flat pointwise kernel."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from tunesmith.compiler.layouts import is_static
from tunesmith.rules.blocks import (
    BLOCKS,
    Blocks,
    dims_of,
    has_few_long_rows,
    lined_up,
    padded,
    per_block,
    suits,
    total,
)
from tunesmith.rules.precision import are_plain_floats, widened
from tunesmith.rules.registry import rule

aten = torch.ops.aten

_VECTOR = 16  # elements; Triton vectorises a load only where it can see multiples of this
_AXES: dict[str, tuple[int, ...]] = {"block": BLOCKS, "realign": (False, True)}


def _has_unaligned_rows(x: Tensor, dims: Sequence[int]) -> bool:
    if list(dims) != [x.dim() - 1] or not is_static(*x.shape, *x.stride()):
        return False
    return x.is_contiguous() and x.shape[-1] % _VECTOR != 0 and x.numel() > x.shape[-1]


def _may_gain(x: Tensor, dims: Sequence[int], block: int) -> bool:
    if not are_plain_floats(x):
        return False
    # However many they are, a kernel that follows unaligned rows loads one element at a time.
    unaligned = x.device.type != "cpu" and _has_unaligned_rows(x, dims)
    return suits(x, dims, block) if unaligned else has_few_long_rows(x, dims, block)


def _has_long_rows(
    x: Tensor, dim: int | Sequence[int], _flag: bool = False, *, block: int, realign: bool
) -> bool:
    """Floats, in rows of at least four blocks that are few, or unaligned on a GPU."""
    dims = dims_of(x, dim)
    return _may_gain(x, dims, block) and (not realign or _has_unaligned_rows(x, dims))


def _realigned(x: Tensor, block: int) -> Blocks:
    """Blocks that start at the aligned address before each row, with its neighbours masked."""
    length = x.shape[-1]
    vectors = length // _VECTOR + 2  # the most that a row touches
    count = math.ceil(vectors * _VECTOR / block)
    size = math.ceil(vectors / count) * _VECTOR
    starts = torch.arange(x.numel() // length, device=x.device).view(*x.shape[:-1], 1) * length
    aligned = starts // _VECTOR * _VECTOR
    places = aligned + torch.arange(count * size, device=x.device)
    read = aten._unsafe_index(padded(x.flatten(), 0, 0, count * size, 0), [places])
    own = torch.where((places >= starts) & (places < starts + length), read, -math.inf)
    return Blocks(own.unflatten(-1, (count, size)), x.dim(), length)


def _of_blocks(blocks: Blocks) -> tuple[Tensor, Tensor]:
    peaks = blocks.values.amax(blocks.dim, keepdim=True)
    shift = torch.where(peaks == -math.inf, 0, peaks)  # a masked block adds 0, not NaN
    return peaks, (blocks.values - shift).exp().sum(blocks.dim, keepdim=True)


def _peak_and_mass(
    x: Tensor, dims: Sequence[int], block: int, realign: bool
) -> tuple[Tensor, Tensor]:
    """Each row's maximum, and its sum of exp(x - maximum): NaN if the maximum is infinite."""
    if realign:
        peaks, masses = (each.squeeze(-1) for each in _of_blocks(_realigned(widened(x), block)))
    else:
        partials = per_block(_of_blocks, widened(x), dims, block, -math.inf)
        peaks, masses = (lined_up(each, dims) for each in partials)
    peak = peaks.amax(list(dims), keepdim=True)
    return peak, (masses * (peaks - peak).exp()).sum(list(dims), keepdim=True)


@rule(aten._softmax.default, params=_AXES, when=_has_long_rows)
def two_stage_softmax(
    x: Tensor, dim: int, half_to_float: bool, *, block: int, realign: bool
) -> Tensor:
    """Merges the maxima and sums of blocks, then normalises in a pointwise kernel."""
    peak, mass = _peak_and_mass(x, dims_of(x, dim), block, realign)
    result = (widened(x) - peak).exp() / mass
    return result if half_to_float else result.to(x.dtype)


@rule(aten._log_softmax.default, params=_AXES, when=_has_long_rows)
def two_stage_log_softmax(
    x: Tensor, dim: int, half_to_float: bool, *, block: int, realign: bool
) -> Tensor:
    """Merges the maxima and sums of blocks, then subtracts in a pointwise kernel."""
    peak, mass = _peak_and_mass(x, dims_of(x, dim), block, realign)
    result = widened(x) - peak - mass.log()
    return result if half_to_float else result.to(x.dtype)


@rule(aten.logsumexp.default, params=_AXES, when=_has_long_rows)
def two_stage_logsumexp(
    x: Tensor, dim: Sequence[int], keepdim: bool = False, *, block: int, realign: bool
) -> Tensor:
    """Merges the maxima and sums of blocks, reading the input once."""
    dims = dims_of(x, dim)
    peak, mass = _peak_and_mass(x, dims, block, realign)
    result = torch.where(peak.isinf(), peak, peak + mass.log()).to(x.dtype)
    return result if keepdim else result.squeeze(dims)


def _has_long_gradients(
    grad: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype, *, block: int
) -> bool:
    """Floats, in rows of at least four blocks that are few, or unaligned on a GPU."""
    return _may_gain(output, dims_of(output, dim), block)


@rule(aten._softmax_backward_data.default, params={"block": BLOCKS}, when=_has_long_gradients)
def two_stage_softmax_backward(
    grad: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype, *, block: int
) -> Tensor:
    """Takes each row's sum by blocks, which leaves a flat pointwise kernel."""
    grad, output = widened(grad), widened(output)
    return (output * (grad - total(output * grad, dims_of(output, dim), block))).to(input_dtype)


@rule(aten._log_softmax_backward_data.default, params={"block": BLOCKS}, when=_has_long_gradients)
def two_stage_log_softmax_backward(
    grad: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype, *, block: int
) -> Tensor:
    """Takes each row's sum by blocks, which leaves a flat pointwise kernel."""
    grad, output = widened(grad), widened(output)
    return (grad - output.exp() * total(grad, dims_of(output, dim), block)).to(input_dtype)
