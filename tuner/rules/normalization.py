"""Group and layer norm, forward and backward."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tunesmith.compiler.primitives import results_of, stored
from tunesmith.rules.blocks import BLOCKS, has_few_long_rows
from tunesmith.rules.moments import MOMENT_AXES, may_gain
from tunesmith.rules.normalising import (
    READS,
    as_read,
    as_results,
    backward_sums,
    by_channel,
    may_read,
    statistics,
    viewed,
    weighted,
)
from tunesmith.rules.precision import are_plain_floats, widened
from tunesmith.rules.registry import rule

aten = torch.ops.aten


def _grouped(x: Tensor, groups: int, reads: str) -> Tensor:
    """As [batch, groups, channels of a group, positions]."""
    return as_read(x, reads).reshape(x.shape[0], groups, x.shape[1] // groups, -1)


def _per_channel(per_group: Tensor, x: Tensor) -> Tensor:
    """So that the last kernel has the input's shape, and need not divide by the group's size."""
    spread = per_group.expand(-1, -1, x.shape[1] // per_group.shape[1], 1)
    return spread.reshape(*x.shape[:2], *[1] * (x.dim() - 2))


def _has_large_groups(x: Tensor, *others: Any, block: int, method: str, reads: str) -> bool:
    """Floats, in few groups of at least four blocks, or in whole groups that fit the cache."""
    *_, groups, _eps = others
    is_valid = are_plain_floats(x) and may_read(x, reads)
    return is_valid and may_gain(_grouped(x, groups, reads), (2, 3), block, method)


@rule(
    aten.native_group_norm.default, params={**MOMENT_AXES, "reads": READS}, when=_has_large_groups
)
def blocked_group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    *others: Any,
    block: int,
    method: str,
    reads: str,
) -> tuple[Tensor, ...]:
    """Takes statistics by block (and by channel, if channels are last), then by group."""
    *_, groups, eps = others
    grouped = _grouped(x, groups, reads)
    mean, variance = statistics(grouped, (2, 3), block, method)
    rstd = (variance + eps).rsqrt()
    scale = weighted(rstd, viewed(weight, (groups, -1, 1)))
    shift = viewed(bias, (-1, *[1] * (x.dim() - 2)))
    result = by_channel(x, _per_channel(mean, x), _per_channel(scale, x), shift, store=True)
    expected = results_of(aten.native_group_norm.default, x, weight, bias, *others)
    return as_results(expected, (result, mean, rstd))


def _has_large_channels(grad: Tensor, x: Tensor, *others: Any, block: int, reads: str) -> bool:
    """Floats, in few channels of at least four blocks."""
    is_valid = are_plain_floats(grad, x) and may_read(x, reads)
    return is_valid and has_few_long_rows(_grouped(x, others[-2], reads), (3,), block)


@rule(
    aten.native_group_norm_backward.default,
    params={"block": BLOCKS, "reads": READS},
    when=_has_large_channels,
)
def blocked_group_norm_backward(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    *others: Any,
    block: int,
    reads: str,
) -> tuple[Tensor | None, ...]:
    """Takes two sums by block and by channel, from which all three gradients follow."""
    op, groups = aten.native_group_norm_backward.default, others[-2]
    expected = results_of(op, grad, x, mean, rstd, weight, *others)
    mean, rstd = (widened(each).reshape(-1, groups, 1, 1) for each in (mean, rstd))
    weight = viewed(weight, (groups, -1, 1))
    grouped = (_grouped(grad, groups, reads), _grouped(x, groups, reads))
    slope, offset, *of_affine = backward_sums(*grouped, mean, rstd, weight, (2, 3), (0, 3), block)
    coefficients = (weighted(rstd, weight), mean, slope * rstd, offset * rstd)
    scale, mean, slope, offset = (stored(_per_channel(each, x)) for each in coefficients)
    of_input = widened(grad) * scale + (widened(x) - mean) * slope + offset
    return as_results(expected, (of_input, *of_affine))


def _last(x: Tensor, shape: Sequence[int]) -> range:
    return range(x.dim() - len(shape), x.dim())


def _has_long_rows(x: Tensor, shape: Sequence[int], *_: Any, block: int, method: str) -> bool:
    """Floats, in few rows of at least four blocks, or in whole rows that fit the cache."""
    return are_plain_floats(x) and may_gain(x, _last(x, shape), block, method)


@rule(aten.native_layer_norm.default, params=MOMENT_AXES, when=_has_long_rows)
def blocked_layer_norm(
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    *,
    block: int,
    method: str,
) -> tuple[Tensor, ...]:
    """Takes statistics in two passes over the row, or by block."""
    mean, variance = statistics(x, _last(x, shape), block, method)
    rstd = (variance + eps).rsqrt()
    result = weighted((widened(x) - mean) * rstd, weight)
    result = result if bias is None else result + bias
    expected = results_of(aten.native_layer_norm.default, x, shape, weight, bias, eps)
    return as_results(expected, (result, mean, rstd))


def _has_few_rows(grad: Tensor, x: Tensor, shape: Sequence[int], *_: Any, block: int) -> bool:
    """Floats, in few rows of at least four blocks."""
    return are_plain_floats(grad, x) and has_few_long_rows(x, _last(x, shape), block)


@rule(aten.native_layer_norm_backward.default, params={"block": BLOCKS}, when=_has_few_rows)
def blocked_layer_norm_backward(
    grad: Tensor,
    x: Tensor,
    shape: Sequence[int],
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    *others: Any,
    block: int,
) -> tuple[Tensor | None, ...]:
    """Takes each row's two sums by block, which leaves a pointwise kernel."""
    op, pooled = aten.native_layer_norm_backward.default, _last(x, shape)
    expected = results_of(op, grad, x, shape, mean, rstd, weight, *others)
    per_row = (*x.shape[: pooled.start], *[1] * len(shape))
    mean, rstd = (widened(each).reshape(per_row) for each in (mean, rstd))
    rows = range(pooled.start)
    slope, offset, *of_affine = backward_sums(grad, x, mean, rstd, weight, pooled, rows, block)
    of_input = (weighted(widened(grad), weight) + (widened(x) - mean) * slope + offset) * rstd
    return as_results(expected, (of_input, *of_affine))
