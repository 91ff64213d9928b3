"""What group, instance, batch and layer norm share. They differ in the dimensions that they pool.

Weights, biases and statistics have the input's rank here, and broadcast against it.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tunesmith.compiler.layouts import is_static, memory_order
from tunesmith.compiler.primitives import stored
from tunesmith.rules.blocks import length_of, total, unpermuted
from tunesmith.rules.moments import moments
from tunesmith.rules.precision import widened

# The input's layout is only presumed here: Inductor makes convolutions channels-last later, and
# drops the copy that group norm makes on a GPU.
READS = ("as_given", "channels_last")


def may_read(x: Tensor, reads: str) -> bool:
    return reads == "as_given" or (x.dim() in (4, 5) and x.is_contiguous() and x.stride(1) > 1)


def as_read(x: Tensor, reads: str) -> Tensor:
    """Inductor makes no copy for this. It decides the order in which the blocks are cut."""
    return x if reads == "as_given" else x.movedim(1, -1).contiguous().movedim(-1, 1)


def viewed(parameter: Tensor | None, shape: Sequence[int]) -> Tensor | None:
    return None if parameter is None else widened(parameter).reshape(shape)


def statistics(x: Tensor, dims: Sequence[int], block: int, method: str) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance."""
    mean, squares = moments(widened(x), dims, block, method)
    return mean, squares / length_of(x, dims)


def by_channel(x: Tensor, mean: Tensor, scale: Tensor, bias: Tensor | None, store: bool) -> Tensor:
    """(x - mean) * scale + bias, with those worked out once for each channel if `store`."""
    keep = stored if store else torch.clone
    if x.itemsize == 2:  # float32 has bits to spare for what cancels in x * scale + shift
        shift = -mean * scale if bias is None else bias - mean * scale
        return widened(x) * keep(scale) + keep(shift)
    scaled = (x - keep(mean)) * keep(scale)
    return scaled if bias is None else scaled + keep(bias)


def backward_sums(
    grad: Tensor,
    x: Tensor,
    mean: Tensor,
    rstd: Tensor,
    weight: Tensor | None,
    pooled: Sequence[int],
    shared: Sequence[int],
    block: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """A slope, an offset, and the gradients of the weight and the bias.

    The input's gradient is (grad * weight + (x - mean) * slope + offset) * rstd. Statistics are
    over `pooled`, and the weight is the same along `shared`. Their overlap takes one pass for all.
    """
    both = [dim for dim in pooled if dim in shared]
    only_pooled, only_shared = ([d for d in dims if d not in both] for dims in (pooled, shared))
    order = memory_order(x)  # both sums follow the input's layout, so that they share a kernel
    grad = unpermuted(widened(grad).permute(order).contiguous(), order)
    sums, products = (total(each, both, block) for each in (grad, (widened(x) - mean) * grad))

    def pooled_mean(each: Tensor) -> Tensor:
        return total(weighted(each, weight), only_pooled, block) / length_of(x, pooled)

    return (
        -pooled_mean(products) * rstd * rstd,
        -pooled_mean(sums),
        total(products * rstd, only_shared, block),
        total(sums, only_shared, block),
    )


def weighted(x: Tensor, weight: Tensor | None) -> Tensor:
    return x if weight is None else x * weight


def as_results(expected: Sequence[Tensor | None], results: Sequence[Tensor]) -> tuple[Any, ...]:
    """In the operator's sizes and types, which for statistics depend on the device and version."""

    def like(wanted: Tensor, result: Tensor) -> Tensor:
        if is_static(wanted.numel()) and wanted.numel() == 0:
            return result.new_empty(wanted.shape, dtype=wanted.dtype)
        return result.to(wanted.dtype).reshape(wanted.shape)

    pairs = zip(expected, results, strict=True)
    return tuple(None if wanted is None else like(wanted, result) for wanted, result in pairs)
