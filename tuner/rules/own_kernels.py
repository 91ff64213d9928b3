"""Our own Triton kernels, for gaps that the libraries and Inductor's templates leave."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from tunesmith.compiler import legality, own_kernels
from tunesmith.compiler.layouts import hint, is_static
from tunesmith.compiler.passes import request_pass
from tunesmith.rules.convolution_parts import geometry_of, is_plain_convolution
from tunesmith.rules.grids import grid_rule
from tunesmith.rules.windows import per_dimension
from tunesmith.space.space import Branch
from tunesmith.templates import depthwise, skinny_product
from tunesmith.templates.depthwise import depthwise_convolution, group_size, strip_width
from tunesmith.templates.shared_inputs import merge_siblings
from tunesmith.templates.skinny_product import is_skinny, row_block, skinny_products, split_depth

aten = torch.ops.aten

# The middle of each axis puts two programs, with 80 KB of buffers each, on an H100's 132 SMs.
_SKINNY = {
    "columns": (32, 64, 128),
    "depth": (32, 64, 128, 256, 512),
    "stages": (3, 4, 6),
    "programs": (64, 128, 256, 512, 1024),
    "parts_first": (True, False),
}
_DEPTH_WITHOUT_TENSOR_CORES = 32  # a float32 `tl.dot` is unrolled, and soon fills the registers

_DEPTHWISE = {"strip": (4, 8, 16), "vector": (2, 4, 8), "group": (32, 64, 128), "warps": (2, 4, 8)}
_MOST_TOTALS = 64  # for each thread; with a row of weights, more would leave few warps on an SM
_WIDEST_LOAD = 16  # bytes
_MOST_TAPS = 15  # along the width, where the code is unrolled


def _distinct(axis: Sequence[int], effect: Callable[[int], Any]) -> tuple[int, ...]:
    """Of the values that have one effect, that which is nearest to the middle."""
    inwards = sorted(axis, key=lambda value: -abs(axis.index(value) - len(axis) // 2))
    return tuple(sorted({effect(value): value for value in inwards}.values()))


def _uses_tf32(x: Tensor) -> bool:
    return x.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"


def _skinny_grid(*operands: Tensor, beta: Any = 1, alpha: Any = 1) -> Branch | None:
    """On a GPU: unscaled, at most 64 rows, and a weight of fixed size with 65,536 elements up."""
    x, weight = operands[-2:]
    if beta != 1 or alpha != 1 or not is_skinny(x, weight):
        return None
    depth, width = weight.shape
    rows, gpu = row_block(hint(x.shape[0])), legality.gpu_of(x.device)
    loop = legality.DotLoop(x.dtype, depth, True, x.itemsize == 2 or _uses_tf32(x))
    depths = _distinct(_SKINNY["depth"], lambda block: min(block, depth))
    axes = {
        **_SKINNY,
        "columns": _distinct(_SKINNY["columns"], lambda block: min(block, width)),
        "depth": depths if loop.has_tensor_cores else (_DEPTH_WITHOUT_TENSOR_CORES,),
    }

    def is_worth_trying(point: Mapping[str, Any]) -> bool:
        blocking = skinny_product.Blocking(**point)
        warps = skinny_product.WARPS
        tile = legality.Tile(blocking.columns, rows, blocking.depth, blocking.stages, warps)

        def parts(programs: int) -> int:
            return split_depth(depth, width, blocking._replace(programs=programs))[0]

        return (
            legality.least_shared_memory(tile, loop, gpu) <= gpu.shared_memory
            and (bool(blocking.parts_first) or parts(blocking.programs) > 1)
            and blocking.programs in _distinct(_SKINNY["programs"], parts)
        )

    return Branch("", axes, is_worth_trying, start={"columns": 64, "depth": 128})


@grid_rule(aten.mm.default, aten.addmm.default, params=_SKINNY, grid=_skinny_grid)
def streamed_weights(*operands: Tensor, beta: Any = 1, alpha: Any = 1, **settings: Any) -> Tensor:
    """A split-K Triton kernel for few rows. Products that share an input get one launch."""
    *bias, x, weight = operands
    request_pass(merge_siblings)
    blocking = [*map(int, skinny_product.Blocking(**settings))]
    biases = [bias[0] if bias else None]
    result: Tensor = skinny_products()(x, [weight], biases, blocking, _uses_tf32(x), [True])[0]
    return result


def _depthwise_grid(x: Tensor, weight: Tensor, bias: Tensor | None, *others: Any) -> Branch | None:
    """On a GPU: 2-D, one filter a channel, not float64, and of fixed sizes but for the batch."""
    is_usable = own_kernels.runs_on(x) and x.dim() == 4 and x.dtype != torch.float64
    if not is_usable or not is_static(*x.shape[1:], *weight.shape, *others[0], *others[1]):
        return None
    geometry, channels = geometry_of(x, weight, *others), x.shape[1]
    is_depthwise = 1 < geometry.groups == channels == weight.shape[0] and not geometry.transposed
    fits = weight.shape[3] <= _MOST_TAPS and is_plain_convolution(x, weight, geometry)
    if not (is_depthwise and fits):
        return None
    width = geometry.slides[1].windows
    widest = max(math.gcd(channels, _WIDEST_LOAD // x.itemsize), _DEPTHWISE["vector"][0])
    axes = {
        **_DEPTHWISE,
        "strip": _distinct(_DEPTHWISE["strip"], lambda most: strip_width(width, most)),
        "vector": tuple(vector for vector in _DEPTHWISE["vector"] if vector <= widest),
        "group": _distinct(_DEPTHWISE["group"], lambda least: group_size(channels, least)),
    }

    def fits_registers(point: Mapping[str, Any]) -> bool:
        return bool(strip_width(width, point["strip"]) * point["vector"] <= _MOST_TOTALS)

    return Branch("", axes, fits_registers, start={"strip": 8, "vector": 4, "group": 64})


@grid_rule(aten.convolution.default, params=_DEPTHWISE, grid=_depthwise_grid)
def depthwise_strips(
    x: Tensor, weight: Tensor, bias: Tensor | None, *others: Any, **settings: Any
) -> Tensor:
    """A channels-last Triton kernel, in which each loaded value serves a whole row of taps."""
    geometry = (per_dimension(each, 2) for each in others[:3])
    blocking = list(depthwise.Blocking(**settings))
    result: Tensor = depthwise_convolution()(x, weight, bias, *geometry, blocking)
    return result
