"""Scans within blocks, each continued from the totals of the blocks before it."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from tunesmith.rules.blocks import BLOCKS, cut, dims_of, has_few_long_rows, padded, unpermuted
from tunesmith.rules.precision import are_plain_floats, widened
from tunesmith.rules.registry import rule

aten = torch.ops.aten

_AXES = {"block": BLOCKS[:-1]}  # a scan holds its block in registers


def _scans_few_long_rows(
    x: Tensor, dim: int, *, dtype: torch.dtype | None = None, block: int
) -> bool:
    """Few rows of at least four blocks, of floats in their own type or of integers in int64."""
    if x.is_floating_point():
        is_plain = are_plain_floats(x) and dtype in (None, x.dtype)
    else:
        is_plain = not x.is_complex() and dtype in (None, torch.int64)
    return is_plain and has_few_long_rows(x, dims_of(x, dim), block)


def _accumulator(x: Tensor) -> Tensor:
    if not x.is_floating_point():
        return x.long()
    # ATen's CPU kernels carry a float32 scan in float64.
    return x.double() if x.device.type == "cpu" and x.dtype == torch.float32 else widened(x)


def _in_blocks(
    x: Tensor,
    dim: int,
    block: int,
    scan: Callable[..., Tensor],
    reduce: Callable[..., Tensor],
    combine: Callable[..., Tensor],
    identity: float,
) -> Tensor:
    (values, along, length), order = cut(_accumulator(x), dims_of(x, dim), block, identity)
    across = along - 1
    totals = reduce(values, along, keepdim=True)
    # Shifted by one block. Taking a block's own total back out would cancel, and fail on infinity.
    before = padded(totals, across, 1, 0, identity).narrow(across, 0, totals.shape[across])
    # Seeded, the scan is the last kernel and the only one that writes the whole result.
    places = torch.arange(values.shape[along], device=x.device)
    is_first = places.view(-1, *[1] * (values.dim() - 1 - along)) == 0
    result = scan(torch.where(is_first, combine(scan(before, across), values), values), along)
    result = result.to(x.dtype) if x.is_floating_point() else result
    return unpermuted(result.flatten(across, along).narrow(across, 0, length), order)


@rule(aten.cumsum.default, params=_AXES, when=_scans_few_long_rows)
def blocked_cumsum(x: Tensor, dim: int, *, dtype: torch.dtype | None = None, block: int) -> Tensor:
    """Scans each block, and adds the sum of the blocks before it."""
    return _in_blocks(x, dim, block, torch.cumsum, torch.sum, torch.add, 0)


@rule(aten.cumprod.default, params=_AXES, when=_scans_few_long_rows)
def blocked_cumprod(x: Tensor, dim: int, *, dtype: torch.dtype | None = None, block: int) -> Tensor:
    """Scans each block, and multiplies by the product of the blocks before it."""
    return _in_blocks(x, dim, block, torch.cumprod, torch.prod, torch.mul, 1)


@rule(aten.logcumsumexp.default, params=_AXES, when=_scans_few_long_rows)
def blocked_logcumsumexp(x: Tensor, dim: int, *, block: int) -> Tensor:
    """Scans each block, and merges in the logsumexp of the blocks before it."""
    return _in_blocks(
        x, dim, block, torch.logcumsumexp, torch.logsumexp, torch.logaddexp, -math.inf
    )
