"""The library's convolution in a layout of our choice, and one dimension as two."""

from typing import Any

import torch
from torch import Tensor

from tunesmith.compiler.primitives import library_call, stored
from tunesmith.rules.bands import is_channels_last
from tunesmith.rules.convolution_parts import geometry_of, is_plain_convolution, plus_bias
from tunesmith.rules.registry import rule

aten = torch.ops.aten

_CHANNELS = {"channels": ("first", "last")}


def _laid_out(x: Tensor, channels: str) -> Tensor:
    """Channels-last exists from two dimensions up, so one gets a height of 1."""
    x = x.unsqueeze(2) if x.dim() == 3 else x
    return stored(x, [0, *range(2, x.dim()), 1] if channels == "last" else None)


def _lifted(x: Tensor, *settings: Any) -> tuple[Any, ...]:
    if x.dim() > 3:
        return settings
    stride, padding, dilation, transposed, extra, groups = settings
    return [1, *stride], [0, *padding], [1, *dilation], transposed, [0, *extra], groups


def _differs(x: Tensor, weight: Tensor, *settings: Any, channels: str) -> bool:
    geometry = geometry_of(x, weight, *settings)
    if not is_plain_convolution(x, weight, geometry):
        return False
    if channels == "last":
        return x.dim() == 3 or not is_channels_last(x)
    # Inductor may move a whole graph's 2-D convolutions to channels-last.
    return geometry.groups > 1 and x.dim() > 3 if is_channels_last(x) else x.dim() == 4


def _has_another_layout(
    x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any, channels: str
) -> bool:
    """Floats, in a layout that stock may not use; out of channels-last only with groups."""
    return _differs(x, weight, *settings, channels=channels)


@rule(aten.convolution.default, params=_CHANNELS, when=_has_another_layout)
def relaid_convolution(
    x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any, channels: str
) -> Tensor:
    """Calls the library with the channels first or last in memory, and 1-D as 2-D."""
    # cuDNN adds a bias in a kernel of its own, where ours fuses with what follows.
    inside, after = (None, bias) if x.is_cuda else (bias, None)
    operands = _laid_out(x, channels), _laid_out(weight, channels), inside
    result = library_call(aten.convolution.default, *operands, *_lifted(x, *settings))
    return plus_bias(result.squeeze(2) if x.dim() == 3 else result, after, x.dtype)


def _had_another_layout(
    grad: Tensor, x: Tensor, weight: Tensor, bias_size: Any, *others: Any, channels: str
) -> bool:
    """Floats, in a layout that stock may not use; out of channels-last only with groups."""
    return _differs(x, weight, *others[:-1], channels=channels)


@rule(aten.convolution_backward.default, params=_CHANNELS, when=_had_another_layout)
def relaid_convolution_gradients(
    grad: Tensor, x: Tensor, weight: Tensor, bias_size: Any, *others: Any, channels: str
) -> tuple[Tensor | None, ...]:
    """Calls the library with the channels first or last in memory, and 1-D as 2-D."""
    *settings, mask = others
    operands = (_laid_out(each, channels) for each in (grad, x, weight))
    *pair, of_bias = aten.convolution_backward.default(
        *operands, bias_size, *_lifted(x, *settings), mask
    )
    return *(g.squeeze(2) if g is not None and x.dim() == 3 else g for g in pair), of_bias
