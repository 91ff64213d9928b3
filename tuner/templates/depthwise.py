"""Depthwise convolution with the channels innermost, and a strip of each row kept in registers."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tunesmith.compiler import own_kernels
from tunesmith.compiler.own_kernels import Kernel, Operand, converted, lowered, sizes_of
from tunesmith.compiler.tile_order import Mode, TileOrder, tiles_over
from tunesmith.graph.operators import Operator

aten = torch.ops.aten

_CHANNELS_LAST = (0, 2, 3, 1)
_THREADS = 32  # in a warp
_WHOLE_SECTORS = 16  # channels; a group of them starts where a 32-byte memory sector does
# One instruction for each value, where a cast takes three for a pair: 8% of the loop on sm_90.
_WIDEN_BFLOAT16 = "(x.to(tl.uint16, bitcast=True).to(tl.uint32) << 16).to(tl.float32, bitcast=True)"

_SCHEMA = (
    "depthwise_convolution(Tensor x, Tensor weight, Tensor? bias, int[] stride, int[] padding, "
    "int[] dilation, int[] blocking) -> Tensor"
)
# A worker is a lane with one channel of one strip. Every tensor has the same single dimension, so
# Triton gives a thread neighbouring channels in all of them, and needs no shared memory. Each
# loaded value serves all the taps that meet it. Rows of taps are a loop, to keep the code short.
_TEXT = """
{{def_kernel("X", "W"${', "B"' if bias else ''})}}
    worker = tl.program_id(0).to(${index_type}) * ${order.lanes} + tl.arange(0, ${order.lanes})
% for axis in ("image", "row", "first", "channel")
    ${axis} = ${order.code(axis)} + tl.zeros_like(worker)
% endfor
    left = first * ${across.stride} - ${across.padding}
    X += image * ${x.strides[0]} + left * ${x.strides[3]} + channel * ${x.strides[1]}
    W += channel * ${weight.strides[1]}
% if bias
    start = tl.load(B + channel * ${bias.strides[0]}).to(tl.float32)
% else
    start = tl.zeros((${order.lanes},), tl.float32)
% endif
% for place in range(strip)
    total${place} = start
% endfor
    for tap_row in range(${down.taps}):
        y = row * ${down.stride} + (tap_row * ${down.dilation} - ${down.padding})
        x_row = X + y * ${x.strides[2]}
        w_row = W + tap_row * ${weight.strides[2]}
% for tap in range(across.taps)
        w${tap} = tl.load(w_row + ${tap * weight.strides[3]})
% endfor
% for shift, checks, uses in loads
        x = tl.load(x_row + ${shift * x.strides[3]}${checks|mask})
        wide = ${widen}
% for place, tap in uses
        total${place} = tl.fma(wide, w${tap}, total${place})
% endfor
% endfor
    totals = (${totals|join(", ")},)
    for place in tl.static_range(${strip}):
        total = totals[place]
        column = first + place
        inside = ${out_checks|join(" & ") or "tl.full(total.shape, True, tl.int1)"}
        {{store_output(("image", "row", "column", "channel"), "total", "inside", indent_width=8,
                       val_shape=("${order.lanes}",))}}
"""


class Blocking(NamedTuple):
    strip: int  # at most this many results along the width, for each thread
    vector: int  # channels for each thread
    group: int  # at least this many channels side by side, before the next row
    warps: int


class _Sweep(NamedTuple):
    """The windows along the height or the width."""

    size: int
    taps: int
    stride: int
    padding: int
    dilation: int

    @property
    def windows(self) -> int:
        extent = (self.taps - 1) * self.dilation + 1
        return (self.size + 2 * self.padding - extent) // self.stride + 1


def strip_width(width: int, most: int) -> int:
    """Of equal strips that cover a width with the least left over."""
    return -(-width // -(-width // most))


def group_size(channels: int, least: int) -> int:
    sizes = range(least, channels, _WHOLE_SECTORS)
    return next((size for size in sizes if channels % size == 0), channels)


def tile_order(sizes: Sequence[Any], blocking: Blocking, known: Any) -> TileOrder:
    """A program runs down a strip, so that rows which share inputs meet in one L1 cache."""
    images, height, width, channels = sizes
    strip, group = strip_width(width, blocking.strip), group_size(channels, blocking.group)
    modes = (
        Mode(images, {"image": 1}),
        Mode(channels // group, {"channel": group}),
        Mode(tiles_over(width, strip), {"first": strip}),
        Mode(height, {"row": 1}),
        Mode(group, {"channel": 1}),
    )
    return TileOrder(modes, lanes=blocking.vector * blocking.warps * _THREADS, known=known)


def depthwise_convolution() -> Operator:
    return own_kernels.own_operator(_SCHEMA, _eager, _lower)


def _eager(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    wide = (each if each is None else each.float() for each in (x, weight, bias))
    result: Tensor = aten.convolution.default(*wide, *settings[:3], False, [0, 0], x.shape[1])
    return result.to(x.dtype).permute(_CHANNELS_LAST).contiguous().permute(0, 3, 1, 2)


def _lower(x: Any, weight: Any, bias: Any, *settings: Any) -> Any:
    *geometry, blocking = settings
    images, channels, *image = sizes_of(x)
    down, across = map(_Sweep, image, sizes_of(weight)[2:], *geometry)
    # A copy with the channels innermost costs a small launch, and makes each tap one wide load.
    taps = lowered(aten.permute.default, weight, [1, 0, 2, 3])
    taps = lowered(aten.clone.default, converted(taps, torch.float32))
    operands = [own_kernels.in_memory(each, _CHANNELS_LAST) for each in (x, taps)]
    operands += [] if bias is None else [own_kernels.in_memory(bias)]
    sizes = (images, down.windows, across.windows, channels)
    kernel = _kernel(operands, sizes, down, across, Blocking(*blocking), x.get_dtype())
    result = own_kernels.launched(kernel, operands, sizes, x.get_dtype())
    return lowered(aten.permute.default, result, [0, 3, 1, 2])


def _kernel(
    operands: Sequence[Operand],
    sizes: Sequence[Any],
    down: _Sweep,
    across: _Sweep,
    blocking: Blocking,
    dtype: torch.dtype,
) -> Kernel:
    x, weight, *bias = operands
    images, height, width, channels = sizes
    order = tile_order(sizes, blocking, own_kernels.size_ranges())
    strip = strip_width(width, blocking.strip)
    image, row, channel = map(order.span, ("image", "row", "channel"))
    column = order.span("first", strip)
    top = row.scaled(down.stride).shifted(-down.padding)
    y = top._replace(high=top.high + (down.taps - 1) * down.dilation)
    left = order.span("first").scaled(across.stride).shifted(-across.padding)
    image_checks = order.checks("image", image, images, '{{size("X", 0)}}')
    row_checks = [*image_checks, *order.checks("y", y, down.size)]
    uses: dict[int, list[tuple[int, int]]] = {}  # of the value that lies so far from `left`
    for place, tap in itertools.product(range(strip), range(across.taps)):
        uses.setdefault(place * across.stride + tap * across.dilation, []).append((place, tap))
    loads = [
        (shift, [*row_checks, *order.checks(f"left + {shift}", span, across.size)], uses[shift])
        for shift in sorted(uses)
        if not (span := left.shifted(shift)).misses(across.size)
    ]
    out_strides = (height * width * channels, width * channels, channels, 1)
    values = {
        "order": order,
        "x": x,
        "weight": weight,
        "bias": bias[0] if bias else None,
        "down": down,
        "across": across,
        "strip": strip,
        "widen": _WIDEN_BFLOAT16 if dtype == torch.bfloat16 else "x.to(tl.float32)",
        "loads": loads,
        "totals": [f"total{place}" for place in range(strip)],
        "out_checks": [*image_checks, *order.checks("column", column, width)],
        "index_type": order.index_type(
            zip((image, channel, y, left.shifted(max(uses))), x.strides, strict=True),
            zip((image, row, column, channel), out_strides, strict=True),
            *([(channel, each.strides[0])] for each in bias),
        ),
    }
    return Kernel("depthwise", _TEXT, values, order.programs, blocking.warps)
