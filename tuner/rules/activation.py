"""GELU, its gradient and tanh from one exponential, where stock calls slower functions."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from tunesmith.compiler.primitives import library_call
from tunesmith.rules.precision import are_plain_floats, widened
from tunesmith.rules.registry import rule

aten = torch.ops.aten

_FEWEST_ELEMENTS = 1 << 10  # below this, a call costs more than its arithmetic
_GATE_SCALE, _GATE_CUBIC = math.sqrt(8 / math.pi), 0.044715  # 1 + tanh(u) is 2 sigmoid(2u)
# Abramowitz and Stegun 7.1.26, as in ATen's float32 erf on a CPU. Its error is under 1.5e-7.
_ERFC_SCALE = 0.3275911
_ERFC_TERMS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
# The Cephes library's tanhf, below the point at which 1 - 2 / (exp(2x) + 1) stops cancelling.
_TANH_NEAR = 0.625
_TANH_TERMS = (-5.70498872745e-3, 2.06390887954e-2, -5.37397155531e-2, 0.133314422, -0.333332819)


def _polynomial(x: Tensor, terms: Sequence[float]) -> Tensor:
    """Highest power first."""
    total = terms[0] * x + terms[1]
    for term in terms[2:]:
        total = total * x + term
    return total


def _cdf_and_density(x: Tensor, approximate: str) -> tuple[Tensor, Tensor]:
    square = x * x
    if approximate == "tanh":
        cdf = 1 / (1 + (x * (-_GATE_SCALE - _GATE_SCALE * _GATE_CUBIC * square)).exp())
        return cdf, cdf * (1 - cdf) * (_GATE_SCALE + 3 * _GATE_SCALE * _GATE_CUBIC * square)
    bell = (-0.5 * square).exp()
    t = 1 / (1 + _ERFC_SCALE / math.sqrt(2) * x.abs())
    tail = _polynomial(t, [term / 2 for term in _ERFC_TERMS]) * t * bell
    return torch.where(x < 0, tail, 1 - tail), bell * (1 / math.sqrt(2 * math.pi))


def _is_as_precise(*tensors: Tensor, approximate: str = "none") -> bool:
    """1024 floats or more; for the erf form, half precision, or float32 on a CPU."""
    x = tensors[-1]
    widest = 8 if approximate == "tanh" else 4 if x.is_cpu else 2
    alike = all(tensor.dtype == x.dtype for tensor in tensors)
    fits = x.numel() >= _FEWEST_ELEMENTS and x.dtype.itemsize <= widest
    return are_plain_floats(*tensors) and alike and fits


@rule(aten.gelu.default, when=_is_as_precise)
def exponential_gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    """The tanh form as a sigmoid; the erf form as a polynomial times an exponential."""
    cdf, _ = _cdf_and_density(widened(x), approximate)
    return (widened(x) * cdf).to(x.dtype)


@rule(aten.gelu_backward.default, when=_is_as_precise)
def exponential_gelu_gradient(grad: Tensor, x: Tensor, *, approximate: str = "none") -> Tensor:
    """The distribution and its density from one exponential."""
    cdf, density = _cdf_and_density(widened(x), approximate)
    return (widened(grad) * (cdf + widened(x) * density)).to(x.dtype)


def _is_erf_form_on_cpu(*tensors: Tensor, approximate: str = "none") -> bool:
    """The erf form on a CPU, for 1024 floats or more."""
    return tensors[-1].is_cpu and approximate == "none" and _is_as_precise(*tensors)


@rule(aten.gelu.default, when=_is_erf_form_on_cpu)
def library_gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    """The ATen kernel, which other pointwise operators are not offered."""
    result: Tensor = library_call(aten.gelu.default, x)
    return result


def _is_small_float_on_cpu(x: Tensor) -> bool:
    """1024 floats or more on a CPU, no wider than float32."""
    return x.is_cpu and _is_as_precise(x)


@rule(aten.tanh.default, when=_is_small_float_on_cpu)
def exponential_tanh(x: Tensor) -> Tensor:
    """A polynomial near zero and an exponential elsewhere, within two units in the last place."""
    wide = widened(x)
    square = wide * wide
    near = wide * (1 + square * _polynomial(square, _TANH_TERMS))
    far = 1 - 2 / ((2 * wide.abs()).exp() + 1)
    return torch.where(wide.abs() < _TANH_NEAR, near, torch.where(wide < 0, -far, far)).to(x.dtype)
