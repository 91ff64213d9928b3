"""Half precision computed in float32, for processors with no half-precision arithmetic."""

from typing import Any

import torch
from torch import Tensor

from tunesmith.rules.precision import are_plain_floats, widened
from tunesmith.rules.products import PRODUCTS, product
from tunesmith.rules.registry import rule

aten = torch.ops.aten


def _is_half_on_cpu(*args: Any, **scales: Any) -> bool:
    """float16 and bfloat16 on a CPU."""
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    return are_plain_floats(*tensors) and all(t.is_cpu and t.itemsize == 2 for t in tensors)


def _all_widened(args: tuple[Any, ...]) -> list[Any]:
    return [widened(arg) if isinstance(arg, Tensor) else arg for arg in args]


@rule(*PRODUCTS, when=_is_half_on_cpu)
def float32_product(*operands: Tensor, **scales: Any) -> Tensor:
    """Converts the operands to float32, and the result back."""
    return product(*_all_widened(operands), **scales).to(operands[0].dtype)


@rule(aten.convolution.default, when=_is_half_on_cpu)
def float32_convolution(*args: Any) -> Tensor:
    """Converts the operands to float32, and the result back."""
    result: Tensor = aten.convolution.default(*_all_widened(args))
    return result.to(args[0].dtype)


@rule(aten.convolution_backward.default, when=_is_half_on_cpu)
def float32_convolution_gradients(*args: Any) -> tuple[Tensor | None, ...]:
    """Converts the operands to float32, and the gradients back."""
    gradients = aten.convolution_backward.default(*_all_widened(args))
    return tuple(None if each is None else each.to(args[0].dtype) for each in gradients)
