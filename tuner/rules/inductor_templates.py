"""Inductor's templates for products and convolutions, each configuration a variant of its own."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from tunesmith.compiler import template_calls
from tunesmith.compiler.layouts import hint, is_static
from tunesmith.compiler.legality import DESCRIPTOR_ALIGNMENT, H100, DotLoop, gpu_of
from tunesmith.compiler.primitives import results_of, stored
from tunesmith.rules.convolution_products import _keeps_precision
from tunesmith.rules.grids import grid_rule
from tunesmith.rules.products import PRODUCTS
from tunesmith.rules.registry import rule
from tunesmith.rules.template_tiles import TILES, tile_grid
from tunesmith.rules.windows import per_dimension
from tunesmith.space.space import Branch
from tunesmith.space.variant import Value

aten = torch.ops.aten

_PRODUCT_TILES = {**TILES, "group_m": (1, 8, 32), "loads": ("plain", "tma")}
_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
_AMPERE = 80  # the first with asynchronous copies and bfloat16
# Some of the templates' offsets are 32-bit at any size. This leaves room for padded strides.
_MOST_ELEMENTS = 2**30
_MOST_BATCHES = 65535  # a grid's second and third dimensions
_LEAST_GROUP_WIDTH = 8  # channels; narrower groups leave a tensor core multiplying zeros
_LEAST_CPU_WORK = 2**24  # multiply-adds; a smaller product cannot repay its trials
_LEAST_CPU_ROWS = 64  # which share the cost of packing the right operand


def _split(operands: tuple[Tensor, ...]) -> tuple[Tensor, Tensor, Tensor | None]:
    *bias, a, b = operands
    return a, b, bias[0] if bias else None


def _is_plain(operands: tuple[Tensor, ...], scales: dict[str, Any]) -> bool:
    """Of one type, not empty, and not scaled."""
    if any(type(scale) not in (int, float) or scale != 1 for scale in scales.values()):
        return False
    dtype = operands[-1].dtype
    return dtype in _DTYPES and all(t.dtype == dtype and t.numel() > 0 for t in operands)


def _suits_triton(*tensors: Tensor) -> bool:
    if not tensors[0].is_cuda or torch.version.hip:
        return False
    spans = (
        sum((n - 1) * step for n, step in zip(t.shape, t.stride(), strict=True)) for t in tensors
    )
    return gpu_of(tensors[0].device).capability >= _AMPERE and all(
        s < _MOST_ELEMENTS for s in spans
    )


def _innermost(matrix: Tensor, axes: str) -> str:
    """The name of the axis along which it has aligned rows, if it has."""
    step = DESCRIPTOR_ALIGNMENT // matrix.itemsize
    for dim in (-1, -2):
        fixed = matrix.stride(dim), matrix.shape[dim], matrix.stride(-3 - dim)
        if is_static(*fixed) and fixed[0] == 1 and all(n and n % step == 0 for n in fixed[1:]):
            return axes[dim]
    return ""


def _has_tensor_cores(x: Tensor, backend: Any) -> bool:
    return x.itemsize == 2 or bool(backend.fp32_precision == "tf32")


def _product_tiles(x: Tensor, sizes: tuple[Any, ...], inner: str) -> Branch:
    batch, m, n, k = map(hint, sizes)
    gpu = gpu_of(x.device)
    loop = DotLoop(x.dtype, k, len(inner) == 2, _has_tensor_cores(x, torch.backends.cuda.matmul))
    loops: dict[Value, DotLoop] = {"plain": loop}
    if loop.is_aligned and batch == 1 and gpu.capability >= H100.capability:
        loops["tma"] = replace(loop, descriptor_axes=inner)
    return tile_grid({**_PRODUCT_TILES, "loads": tuple(loops)}, (batch, m, n, k), loops, gpu)


def _product_grid(*operands: Tensor, **scales: Any) -> Branch | None:
    """On an NVIDIA GPU, unscaled, in half or single precision, and under 2^30 elements."""
    a, b, _ = _split(operands)
    if not _is_plain(operands, scales) or not _suits_triton(a, b):
        return None
    batch, (m, k), n = math.prod(a.shape[:-2]), a.shape[-2:], b.shape[-1]
    if batch > _MOST_BATCHES or batch * m * n >= _MOST_ELEMENTS:
        return None
    grid = _product_tiles(a, (batch, m, n, k), _innermost(a, "mk") + _innermost(b, "kn"))
    return grid if a.dim() == 2 else replace(grid, axes={**grid.axes, "loads": ("plain",)})


@grid_rule(*PRODUCTS, params=_PRODUCT_TILES, grid=_product_grid)
def triton_product(*operands: Tensor, beta: Any = 1, alpha: Any = 1, **settings: Value) -> Any:
    """Inductor's Triton template, plain or persistent with TMA, and with what follows fused in."""
    return template_calls.triton_product(*_split(operands), settings)


def _convolution_sizes(x: Tensor, weight: Tensor, bias: Any, *others: Any) -> Any:
    """As a batch of products, one for each group and tap; or None if no template takes it."""
    *_, dilation, transposed, _, groups = others
    operands = (x, weight) if bias is None else (bias, x, weight)
    if transposed or x.dim() != weight.dim() or any(gap != 1 for gap in dilation):
        return None
    if not _is_plain(operands, {}) or not _suits_triton(x, weight):
        return None
    if not is_static(*weight.shape, *others[0], *others[1], groups) or groups > _MOST_BATCHES:
        return None
    places = results_of(aten.convolution.default, x, weight, bias, *others).numel()
    if places >= _MOST_ELEMENTS:
        return None
    return groups, hint(places) // weight.shape[0], weight.shape[0] // groups, weight.shape[1]


def _is_pointwise(weight: Tensor, stride: Any, padding: Any, *others: Any) -> bool:
    return {*weight.shape[2:], *stride, others[-1]} == {1} and not any(padding)


def _pointwise_grid(x: Tensor, weight: Tensor, bias: Any, *others: Any) -> Branch | None:
    """As for `triton_product`, with one tap, no stride, no padding and no groups."""
    sizes = _convolution_sizes(x, weight, bias, *others)
    if sizes is None or not _is_pointwise(weight, *others) or not _keeps_precision(x):
        return None
    is_aligned = weight.shape[1] * x.itemsize % DESCRIPTOR_ALIGNMENT == 0
    return _product_tiles(x, sizes, "kk" if is_aligned else "")


@grid_rule(aten.convolution.default, params=_PRODUCT_TILES, grid=_pointwise_grid)
def triton_pointwise_convolution(
    x: Tensor, weight: Tensor, bias: Tensor | None, *_: Any, **settings: Value
) -> Any:
    """A 1x1 convolution through the template for products, channels-last."""
    places = stored(x, [0, *range(2, x.dim()), 1]).movedim(1, -1)
    rows, columns = places.flatten(0, -2), stored(weight.flatten(1)).T
    result = template_calls.triton_product(rows, columns, bias, settings)
    return result.unflatten(0, places.shape[:-1]).movedim(-1, 1)


def _convolution_grid(x: Tensor, weight: Tensor, bias: Any, *others: Any) -> Branch | None:
    """As for `triton_product`; not transposed or dilated, and with no groups under 8 wide."""
    sizes = _convolution_sizes(x, weight, bias, *others)
    if sizes is None or _is_pointwise(weight, *others):
        return None
    groups, _, width, channels = sizes
    if groups > 1 and min(width, channels) < _LEAST_GROUP_WIDTH:
        return None
    taps = math.prod(weight.shape[2:])
    is_aligned = channels * x.itemsize % DESCRIPTOR_ALIGNMENT == 0
    has_cores = _has_tensor_cores(x, torch.backends.cudnn.conv)  # type: ignore[attr-defined]
    loop = DotLoop(x.dtype, taps * channels, is_aligned, has_cores)
    # Inductor stops at four warps here, as Triton has compiled the loop over taps wrongly at eight.
    axes = TILES if taps == 1 else {**TILES, "warps": (2, 4)}
    return tile_grid(axes, sizes, {"plain": loop}, gpu_of(x.device))


@grid_rule(aten.convolution.default, params=TILES, grid=_convolution_grid)
def triton_convolution(
    x: Tensor, weight: Tensor, bias: Tensor | None, *others: Any, **settings: Value
) -> Any:
    """Inductor's Triton template, channels-last, and with what follows fused in."""
    stride, padding = (list(per_dimension(each, x.dim() - 2)) for each in others[:2])
    if x.dim() > 3:
        operands = x, weight, bias, stride, padding, others[-1]
        return template_calls.triton_convolution(operands, settings)
    operands = x.unsqueeze(2), weight.unsqueeze(2), bias, [1, *stride], [0, *padding], others[-1]
    return template_calls.triton_convolution(operands, settings).squeeze(2)


def _suits_cpp(*operands: Tensor, fused: bool, **scales: Any) -> bool:
    """On a CPU, unscaled, from 64 rows and 2^24 multiply-adds, with fixed K and N."""
    a, b, bias = _split(operands)
    if not a.is_cpu or not _is_plain(operands, scales) or not is_static(*b.shape):
        return False
    if a.dim() == 3 and (bias is not None or not is_static(*a.shape)):
        return False
    rows = hint(a.shape[-2])
    is_large = rows >= _LEAST_CPU_ROWS and rows * b.numel() >= _LEAST_CPU_WORK
    return is_large and min(b.shape[-2:]) >= 16


@rule(*PRODUCTS[:3], params={"fused": (False, True)}, when=_suits_cpp)
def cpp_product(*operands: Tensor, beta: Any = 1, alpha: Any = 1, **settings: Value) -> Any:
    """Inductor's C++ template, with what follows fused in."""
    return template_calls.cpp_product(*_split(operands), settings)
