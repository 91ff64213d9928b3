"""Batch norm in training and in inference. Instance norm arrives as a batch norm too."""

from typing import Any

import torch
from torch import Tensor

from tunesmith.compiler.primitives import results_of, stored
from tunesmith.rules.blocks import BLOCKS, has_few_long_rows, length_of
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

_AXES = {**MOMENT_AXES, "reads": READS}


def _pooled(x: Tensor) -> list[int]:
    return [0, *range(2, x.dim())]


def _per_channel(x: Tensor) -> list[int]:
    return [1, x.shape[1], *[1] * (x.dim() - 2)]


def _normalised(
    x: Tensor, mean: Tensor, rstd: Tensor, weight: Tensor | None, bias: Tensor | None, store: bool
) -> Tensor:
    shape = _per_channel(x)
    scale = weighted(rstd.reshape(shape), viewed(weight, shape))
    return by_channel(x, mean.reshape(shape), scale, viewed(bias, shape), store)


def _trains_on_long_channels(x: Tensor, *others: Any, block: int, method: str, reads: str) -> bool:
    """Floats in training, in few channels of at least four blocks, or ones that fit the cache."""
    *_, training, _momentum, _eps = others
    is_valid = training and are_plain_floats(x) and may_read(x, reads)
    return is_valid and may_gain(as_read(x, reads), _pooled(x), block, method)


@rule(aten._native_batch_norm_legit.no_stats, params=_AXES, when=_trains_on_long_channels)
def blocked_batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    *others: Any,
    block: int,
    method: str,
    reads: str,
) -> tuple[Tensor, ...]:
    """Takes statistics by block, then applies one scale and shift for each channel."""
    mean, variance = statistics(as_read(x, reads), _pooled(x), block, method)
    rstd = (variance + others[-1]).rsqrt()
    expected = results_of(aten._native_batch_norm_legit.no_stats, x, weight, bias, *others)
    return as_results(expected, (_normalised(x, mean, rstd, weight, bias, True), mean, rstd))


@rule(aten._native_batch_norm_legit_functional.default, params=_AXES, when=_trains_on_long_channels)
def blocked_running_batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    *others: Any,
    block: int,
    method: str,
    reads: str,
) -> tuple[Tensor, ...]:
    """`blocked_batch_norm`, with the update of the running statistics."""
    old_mean, old_variance, _training, momentum, eps = others
    mean, variance = statistics(as_read(x, reads), _pooled(x), block, method)
    rstd = (variance + eps).rsqrt()
    count = length_of(x, _pooled(x))
    running = (
        momentum * new.flatten() + (1 - momentum) * widened(old)
        for old, new in ((old_mean, mean), (old_variance, variance * count / (count - 1)))
    )
    op = aten._native_batch_norm_legit_functional.default
    results = (_normalised(x, mean, rstd, weight, bias, True), mean, rstd, *running)
    return as_results(results_of(op, x, weight, bias, *others), results)


def _is_plain(x: Tensor, *_: Any, store: bool) -> bool:
    """Floats."""
    return are_plain_floats(x)


@rule(
    aten._native_batch_norm_legit_no_training.default,
    params={"store": (False, True)},
    when=_is_plain,
)
def scale_and_shift(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, *others: Any, store: bool
) -> tuple[Tensor, ...]:
    """Inference with one scale and shift for each channel, worked out in place or beforehand."""
    mean, variance, _momentum, eps = others
    mean, rstd = widened(mean), (widened(variance) + eps).rsqrt()
    op = aten._native_batch_norm_legit_no_training.default
    results = (_normalised(x, mean, rstd, weight, bias, store), mean.clone(), rstd)
    return as_results(results_of(op, x, weight, bias, *others), results)


def _trained_on_long_channels(
    grad: Tensor, x: Tensor, *others: Any, block: int, reads: str
) -> bool:
    """Floats in training, in few channels of at least four blocks."""
    *_, training, _eps, _wanted = others
    is_valid = training and are_plain_floats(grad, x) and may_read(x, reads)
    return is_valid and has_few_long_rows(as_read(x, reads), _pooled(x), block)


@rule(
    aten.native_batch_norm_backward.default,
    params={"block": BLOCKS, "reads": READS},
    when=_trained_on_long_channels,
)
def blocked_batch_norm_backward(
    grad: Tensor, x: Tensor, weight: Tensor | None, *others: Any, block: int, reads: str
) -> tuple[Tensor | None, ...]:
    """Takes two sums by block, from which all three gradients follow."""
    expected = results_of(aten.native_batch_norm_backward.default, grad, x, weight, *others)
    shape, pooled = _per_channel(x), _pooled(x)
    mean, rstd = (widened(saved).reshape(shape) for saved in others[2:4])
    # The weight is the same wherever statistics are pooled, so it can be applied last.
    read, scale = as_read(x, reads), stored(weighted(rstd, viewed(weight, shape)))
    slope, offset, *of_affine = backward_sums(grad, read, mean, rstd, None, pooled, pooled, block)
    of_input = (widened(grad) + (widened(x) - mean) * stored(slope) + stored(offset)) * scale
    return as_results(expected, (of_input, *of_affine))
