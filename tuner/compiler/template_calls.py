"""Operators that mean what ATen's do, and that Inductor lowers to one configuration of a template.

The configuration is an argument, so it is part of the graph and of the keys of torch's caches.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from tunesmith.compiler import cpp_templates, triton_templates
from tunesmith.compiler.own_kernels import own_operator
from tunesmith.space.variant import Value

aten = torch.ops.aten


def _define(name: str, arguments: str, eager: Callable[..., Tensor], lower: Any) -> Any:
    def compute(*args: Any) -> Tensor:
        return eager(*args[:-1])

    def lowered(*args: Any) -> Any:
        return lower(*args[:-1], json.loads(args[-1]))

    schema = f"{name}(Tensor a, Tensor b, Tensor? bias, {arguments}str settings) -> Tensor"
    return own_operator(schema, compute, lowered)


def _multiply(a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return torch.mm(a, b) if a.dim() == 2 else torch.bmm(a, b)
    return torch.addmm(bias, a, b) if a.dim() == 2 else torch.baddbmm(bias, a, b)


def _convolve(x: Tensor, weight: Tensor, bias: Any, stride: Any, padding: Any, groups: int) -> Any:
    ones, zeros = [1] * len(stride), [0] * len(stride)
    return aten.convolution(x, weight, bias, stride, padding, ones, False, zeros, groups)


_TRITON_PRODUCT = _define("triton_product", "", _multiply, triton_templates.lower_product)
_CPP_PRODUCT = _define("cpp_product", "", _multiply, cpp_templates.lower_product)
_TRITON_CONVOLUTION = _define(
    "triton_convolution",
    "int[] stride, int[] padding, int groups, ",
    _convolve,
    triton_templates.lower_convolution,
)


def triton_product(a: Tensor, b: Tensor, bias: Any, settings: Mapping[str, Value]) -> Any:
    return _TRITON_PRODUCT(a, b, bias, json.dumps(settings, sort_keys=True))


def cpp_product(a: Tensor, b: Tensor, bias: Any, settings: Mapping[str, Value]) -> Any:
    return _CPP_PRODUCT(a, b, bias, json.dumps(settings, sort_keys=True))


def triton_convolution(operands: Sequence[Any], settings: Mapping[str, Value]) -> Any:
    """The operands are the image, weight, bias, stride, padding and groups."""
    return _TRITON_CONVOLUTION(*operands, json.dumps(settings, sort_keys=True))
