"""Mean and variance, for the reductions and the norms. Squares are always taken about a mean."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tunesmith.compiler.layouts import hint, is_static
from tunesmith.rules.blocks import (
    BLOCKS,
    Blocks,
    divides,
    has_few_long_rows,
    is_along_memory,
    length_of,
    lined_up,
    per_block,
)

WHOLE = 0  # as a block: one stage
MOMENT_AXES: dict[str, tuple[int | str, ...]] = {
    "block": (WHOLE, *BLOCKS),
    "method": ("welford", "two_pass"),
}
_IN_REGISTERS = 1024  # on a GPU, stock takes two passes over a row this short
_IN_CACHE = 65536  # the second pass over a longer row reads memory again


def may_gain(x: Tensor, dims: Sequence[int], block: int, method: str) -> bool:
    """Is this way to take the moments valid, unlike stock's, and not hopeless?"""
    if block != WHOLE:
        return has_few_long_rows(x, dims, block) and (
            method == "two_pass" or divides(x, dims, block)  # Welford would count the padding
        )
    if method == "welford" or not dims:
        return False
    in_registers = x.device.type != "cpu" and is_along_memory(x, dims)
    return (_IN_REGISTERS if in_registers else 1) < hint(length_of(x, dims)) <= _IN_CACHE


def moments(x: Tensor, dims: Sequence[int], block: int, method: str) -> tuple[Tensor, Tensor]:
    """The mean and the sum of squares about it, which keep their dimensions."""
    dims, length = list(dims), length_of(x, dims)
    if block == WHOLE:
        mean = x.sum(dims, keepdim=True) / length
        return _second_pass(mean, x - mean, x - mean, dims, length)
    first_stage = _welford if method == "welford" else _two_passes
    counts, means, within = per_block(first_stage, x, dims, block, 0)
    means, within = lined_up(means, dims), lined_up(within, dims)
    mean = (means * counts).sum(dims, keepdim=True) / length
    mean, between = _second_pass(mean, means - mean, (means - mean) * counts, dims, length)
    return mean, within.sum(dims, keepdim=True) + between


def _second_pass(
    mean: Tensor, gaps: Tensor, weighted_gaps: Tensor, dims: list[int], count: Tensor | int
) -> tuple[Tensor, Tensor]:
    """Also takes out the first pass's rounding, which a norm of equal values would magnify."""
    excess = weighted_gaps.sum(dims, keepdim=True)
    squares = (weighted_gaps * gaps).sum(dims, keepdim=True)
    drift = excess / count
    return torch.where(drift.isnan(), mean, mean + drift), (squares - excess * drift).clamp(min=0)


def _welford(blocks: Blocks) -> tuple[Tensor, Tensor, Tensor]:
    x, dim, _ = blocks
    variances, means = torch.var_mean(x, dim, correction=0, keepdim=True)
    means = torch.where(means.isnan(), x.sum(dim, keepdim=True), means)  # it loses infinities
    return torch.full_like(means, x.shape[dim]), means, variances * x.shape[dim]


def _two_passes(blocks: Blocks) -> tuple[Tensor, ...]:
    x, dim, length = blocks
    count, size = x.shape[dim - 1 : dim + 1]
    sums = x.sum(dim, keepdim=True)
    if is_static(length) and count * size == length:
        gaps = x - sums / size
        return torch.full_like(sums, size), *_second_pass(sums / size, gaps, gaps, [dim], size)
    inner = [1] * (x.dim() - 1 - dim)
    starts = torch.arange(count, device=x.device).view(-1, 1, *inner) * size
    counts = (length - starts).clamp(0, size).to(x.dtype)
    means = sums / counts.clamp(min=1)
    gaps = torch.where(torch.arange(size, device=x.device).view(-1, *inner) < counts, x - means, 0)
    return counts.expand_as(sums), *_second_pass(means, gaps, gaps, [dim], counts.clamp(min=1))
