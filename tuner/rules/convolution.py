"""Depthwise convolution as pointwise arithmetic, which fuses with its neighbours."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tunesmith.rules.precision import are_plain_floats, widened
from tunesmith.rules.registry import rule

aten = torch.ops.aten

_MOST_TAPS = 49  # 7 by 7; the code, and the time to compile it, grow with each


# Depthwise, with at most 49 taps, and not transposed.
def _is_depthwise(x: Tensor, weight: Tensor, *others: Any) -> bool:
    *_, transposed, _output_padding, groups = others
    return (
        are_plain_floats(x, weight)
        and not transposed
        and x.dim() == weight.dim()
        and groups == x.shape[1]
        and math.prod(weight.shape[2:]) <= _MOST_TAPS
    )


# Adds a shifted product for each tap, which fuses with its neighbours.
@rule(aten.convolution.default, when=_is_depthwise)
def shifted_multiply_adds(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Tensor:
    kernel = weight.shape[2:]
    rank = len(kernel)
    stride, padding, dilation = (list(v) * (rank // len(v)) for v in (stride, padding, dilation))
    pads = [pad for pad in reversed(padding) for _ in range(2)]
    per_channel = (-1, *[1] * rank)
    if (filters := weight.shape[0] // groups) > 1:  # on each channel
        x = x.unsqueeze(2).expand(-1, -1, filters, *x.shape[2:]).flatten(1, 2)
    total = widened(bias).reshape(per_channel) if bias is not None else None
    for number, tap in enumerate(itertools.product(*map(range, kernel))):
        window = [
            slice(at * gap, size + 2 * pad - (taps - 1 - at) * gap, step)
            for at, taps, size, step, pad, gap in zip(
                tap, kernel, x.shape[2:], stride, padding, dilation, strict=True
            )
        ]
        # Padded anew for each tap: a shared copy would be written to memory.
        shifted = aten.constant_pad_nd(x, pads)[..., *window]
        term = widened(shifted) * widened(weight.flatten(1)[:, number]).reshape(per_channel)
        total = term if total is None else total + term
    assert total is not None
    return total.to(x.dtype)
