"""Our own Triton kernels, for gaps that the libraries and Inductor's templates leave."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tunesmith.compiler import own_kernels
from tunesmith.compiler.layouts import hint, is_static
from tunesmith.compiler.passes import request_pass
from tunesmith.rules.convolution_parts import geometry_of, is_plain_convolution
from tunesmith.rules.registry import rule
from tunesmith.rules.windows import per_dimension
from tunesmith.templates import depthwise, skinny_product
from tunesmith.templates.depthwise import depthwise_convolution, group_size, strip_width
from tunesmith.templates.shared_inputs import merge_siblings
from tunesmith.templates.skinny_product import is_skinny, row_block, skinny_products, split_depth

aten = torch.ops.aten

# The middle of each axis keeps about 100 KB of loads in flight on each of an H100's 132 SMs.
_SKINNY = {
    "columns": (32, 64, 128),
    "depth": (32, 64, 128, 256, 512),
    "stages": (3, 4, 6),
    "programs": (64, 128, 256, 512, 1024),
    "parts_first": (True, False),
}
_SHARED_MEMORY = 227 * 1024  # bytes, for one program on an H100
_DEEPEST_WITHOUT_TENSOR_CORES = 32  # a float32 `tl.dot` is unrolled, and deeper ones spill

_DEPTHWISE = {"strip": (4, 8, 16), "vector": (2, 4, 8), "group": (32, 64, 128), "warps": (2, 4, 8)}
_MOST_TOTALS = 64  # for each thread; with a row of weights, more would leave few warps on an SM
_MOST_TAPS = 15  # along the width, where the code is unrolled


def _is_new(value: int, axis: Sequence[int], effect: Callable[[int], Any]) -> bool:
    """Of the values that have one effect, only that nearest to the middle is offered."""
    place, middle = axis.index(value), len(axis) // 2
    return place == middle or effect(value) != effect(axis[place + (place < middle) * 2 - 1])


def _uses_tf32(x: Tensor) -> bool:
    return x.dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"


def _suits_skinny(*operands: Tensor, beta: Any = 1, alpha: Any = 1, **settings: Any) -> bool:
    """On a GPU: unscaled, at most 64 rows, and a weight of fixed size with 65,536 elements up."""
    x, weight = operands[-2:]
    if beta != 1 or alpha != 1 or not is_skinny(x, weight):
        return False
    blocking, (depth, width) = skinny_product.Blocking(**settings), weight.shape
    stage = (blocking.columns + row_block(hint(x.shape[0]))) * blocking.depth * x.itemsize
    has_tensor_cores = x.itemsize == 2 or _uses_tf32(x)

    def parts(programs: int) -> int:
        return split_depth(depth, width, blocking._replace(programs=programs))[0]

    return (
        stage * blocking.stages <= _SHARED_MEMORY
        and (has_tensor_cores or blocking.depth <= _DEEPEST_WITHOUT_TENSOR_CORES)
        and _is_new(blocking.depth, _SKINNY["depth"], lambda block: min(block, depth))
        and _is_new(blocking.columns, _SKINNY["columns"], lambda block: min(block, width))
        and _is_new(blocking.programs, _SKINNY["programs"], parts)
        and (bool(blocking.parts_first) or parts(blocking.programs) > 1)
    )


@rule(aten.mm.default, aten.addmm.default, params=_SKINNY, when=_suits_skinny)
def streamed_weights(*operands: Tensor, beta: Any = 1, alpha: Any = 1, **settings: Any) -> Tensor:
    """A split-K Triton kernel for few rows. Products that share an input get one launch."""
    *bias, x, weight = operands
    request_pass(merge_siblings)
    blocking = [*map(int, skinny_product.Blocking(**settings))]
    result: Tensor
    (result,) = skinny_products()(x, [weight], bias or [None], blocking, _uses_tf32(x), [True])
    return result


def _suits_depthwise(
    x: Tensor, weight: Tensor, bias: Tensor | None, *others: Any, **settings: Any
) -> bool:
    """On a GPU: 2-D, one filter a channel, not float64, and of fixed sizes but for the batch."""
    if x.dim() != 4 or not is_static(*x.shape[1:], *weight.shape, *others[0], *others[1]):
        return False
    geometry, channels = geometry_of(x, weight, *others), x.shape[1]
    blocking, width = depthwise.Blocking(**settings), geometry.slides[1].windows
    return (
        own_kernels.runs_on(x)
        and x.dtype != torch.float64
        and not geometry.transposed
        and 1 < geometry.groups == channels == weight.shape[0]
        and weight.shape[3] <= _MOST_TAPS
        and is_plain_convolution(x, weight, geometry)
        and strip_width(width, blocking.strip) * blocking.vector <= _MOST_TOTALS
        and blocking.vector * x.itemsize <= 16  # the widest load
        and blocking.vector <= max(math.gcd(channels, 8), 2)
        and _is_new(blocking.strip, _DEPTHWISE["strip"], lambda most: strip_width(width, most))
        and _is_new(blocking.group, _DEPTHWISE["group"], lambda least: group_size(channels, least))
    )


@rule(aten.convolution.default, params=_DEPTHWISE, when=_suits_depthwise)
def depthwise_strips(
    x: Tensor, weight: Tensor, bias: Tensor | None, *others: Any, **settings: Any
) -> Tensor:
    """A channels-last Triton kernel, in which each loaded value serves a whole row of taps."""
    geometry = (per_dimension(each, 2) for each in others[:3])
    blocking = list(depthwise.Blocking(**settings))
    result: Tensor = depthwise_convolution()(x, weight, bias, *geometry, blocking)
    return result
