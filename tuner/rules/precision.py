"""The arithmetic that library kernels use, which a rule must not fall below."""

import torch
from torch import Tensor

from tunesmith.graph.samples import REGULAR_FLOATS


def are_plain_floats(*tensors: Tensor) -> bool:
    return all(t.dtype in REGULAR_FLOATS and t.numel() > 0 for t in tensors)


def widened(tensor: Tensor) -> Tensor:
    """Half-precision products are summed in float32."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))
