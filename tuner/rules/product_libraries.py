"""cuBLAS against cuBLASLt. ATen takes the second for a bias vector, and else the first."""

from typing import Any

import torch
from torch import Tensor

from tunesmith.compiler.cublas import product_with_activation
from tunesmith.compiler.primitives import library_call, stored
from tunesmith.rules.precision import are_plain_floats
from tunesmith.rules.registry import rule

aten = torch.ops.aten


def _suits_cublaslt(*operands: Tensor) -> bool:
    """On a GPU, in floats, with no size of 1, and with no bias or a vector of them."""
    *bias, a, b = operands
    if not a.is_cuda or not are_plain_floats(*operands):
        return False
    is_vector = all(each.shape == b.shape[1:] and each.is_contiguous() for each in bias)
    return is_vector and all(size > 1 for size in (*a.shape, b.shape[1]))


@rule(aten.mm.default, when=_suits_cublaslt)
def through_cublaslt(a: Tensor, b: Tensor) -> Tensor:
    """Adds a bias of zeros, so that cuBLASLt chooses the kernel."""
    # Stored, or Inductor would take the bias out again before pointwise code.
    return stored(library_call(aten.addmm.default, a.new_zeros(b.shape[1]), a, b))


@rule(aten.addmm.default, when=_suits_cublaslt)
def through_cublas(bias: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Gives the bias as a matrix, so that cuBLAS chooses the kernel."""
    return stored(library_call(aten.addmm.default, bias.expand(a.shape[0], -1), a, b))


@rule(aten.addmm.default, when=_suits_cublaslt, before=aten.relu.default)
def cublaslt_relu(bias: Tensor, a: Tensor, b: Tensor) -> Any:
    """One cuBLASLt call with the ReLU that follows, if nothing else reads the product."""
    return product_with_activation(bias, a, b)


@rule(aten.addmm.default, when=_suits_cublaslt, before=aten.gelu.default)
def cublaslt_gelu(bias: Tensor, a: Tensor, b: Tensor) -> Any:
    """Likewise with a GELU, if that is the tanh form, which is the one that cuBLASLt has."""
    return product_with_activation(bias, a, b)
