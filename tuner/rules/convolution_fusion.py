"""cuDNN's forms of a convolution with its bias, a residual and a ReLU."""

from typing import Any

import torch
from torch import Tensor

from tunesmith.compiler.primitives import cudnn_fused_convolution
from tunesmith.rules.precision import are_plain_floats
from tunesmith.rules.registry import rule

aten = torch.ops.aten


def _suits_cudnn(x: Tensor, weight: Tensor, *others: Any) -> bool:
    """On a GPU, in 2-D, not transposed, of fixed sizes, and before a ReLU."""
    *_, stride, padding, dilation, transposed, _output_padding, _groups = others
    is_2d = x.dim() == 4 and len(stride) == len(padding) == len(dilation) == 2
    is_usable = x.is_cuda and x.dtype != torch.float64 and are_plain_floats(x, weight)
    return is_2d and is_usable and not transposed


@rule(aten.convolution.default, when=_suits_cudnn, before=aten.relu.default)
def cudnn_fused(x: Tensor, weight: Tensor, *others: Any) -> Any:
    """One cuDNN call with the bias, a frozen batch norm, a residual and the ReLU that follow."""
    return cudnn_fused_convolution(x, weight, *others)
