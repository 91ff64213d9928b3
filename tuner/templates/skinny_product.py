"""A few rows times one or more weights, in one launch that reads each weight once."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tunesmith.compiler import own_kernels
from tunesmith.compiler.layouts import is_static
from tunesmith.compiler.own_kernels import Kernel, Operand, converted, lowered, sizes_of
from tunesmith.compiler.tile_order import Mode, Span, TileOrder, tiles_over
from tunesmith.graph.operators import Operator

aten = torch.ops.aten

MOST_ROWS = 64  # up to here, an H100 multiplies faster than it reads the weights
_LEAST_WEIGHTS = 2**16  # fewer are read in less time than a launch takes
_LEAST_BLOCK = 16  # of `tl.dot`
_MOST_ADDED_PARTS = 16  # more go to a reduction, which no longer fuses into a norm
# Triton 3.6 unrolls a loop of known length, which takes seconds to compile. A longer one has its
# length hidden behind the size of the grid's second dimension, which is 1.
_MOST_UNROLLED = 8
WARPS = 4  # one warp group
_DTYPES = (torch.float16, torch.bfloat16, torch.float32)

_SCHEMA = (
    "skinny_products(Tensor x, Tensor[] weights, Tensor?[] biases, int[] blocking, bool tf32, "
    "bool[] strided) -> Tensor[]"
)
# The tile is the transpose of the result, so that the 64 rows of a wgmma are the weight's.
_TEXT = """
{{def_kernel("X", "${weights|join('", "')}")}}
    worker = tl.program_id(0).to(${index_type})
    row = (${order.code("row")} + tl.arange(0, ${rows}).to(${index_type}))[None, :]
    first = ${order.code("column")}
    column = (first + tl.arange(0, ${blocking.columns}).to(${index_type}))[:, None]
    W = ${by_weight(weights)}
    own_column = column - ${by_weight(offsets)}
    W += own_column * ${by_weight(column_strides)}
    X += row * ${x.strides[0]}
    total = tl.zeros((${blocking.columns}, ${rows}), tl.float32)
    for turn_number in range(${turns}):
        turn = tl.cast(turn_number, ${index_type})
        depth = ${order.code("depth")} + tl.arange(0, ${blocking.depth})
        across, down = depth[None, :], depth[:, None]
        w_at = W + across * ${by_weight(depth_strides)}
        w = tl.load(w_at${w_checks|mask}, eviction_policy="evict_first")
        x = tl.load(X + down * ${x.strides[1]}${x_checks|mask}, eviction_policy="evict_last")
        total = tl.dot(w, x, total, input_precision="${precision}")
    part = ${order.code("part")} + tl.zeros((1, 1), ${index_type})
    inside = ${out_checks|join(" & ") or "tl.full(total.shape, True, tl.int1)"}
    {{store_output(("part", "row", "column"), "total", "inside",
                   val_shape=("${blocking.columns}", "${rows}"))}}
"""


class Blocking(NamedTuple):
    columns: int
    depth: int
    stages: int
    programs: int  # the depth is split until there are about this many
    parts_first: int  # whether programs that follow each other share columns, or else a part


def is_skinny(x: Tensor, weight: Tensor) -> bool:
    """Whether the kernel is offered. Of the sizes, only the number of rows may be dynamic."""
    return (
        own_kernels.runs_on(x)
        and x.dtype == weight.dtype
        and x.dtype in _DTYPES
        and is_static(*weight.shape, *weight.stride())
        and weight.numel() >= _LEAST_WEIGHTS
        and bool(0 < x.shape[0] <= MOST_ROWS)
    )


def row_block(rows: int) -> int:
    return min(max(1 << (rows - 1).bit_length(), _LEAST_BLOCK), MOST_ROWS)


def split_depth(depth: int, width: int, blocking: Blocking) -> tuple[int, int]:
    """How many parts there are, and how many blocks deep each is."""
    tiles, blocks = -(-width // blocking.columns), -(-depth // blocking.depth)
    wanted = 2 ** max(round(math.log2(blocking.programs / tiles)), 0)
    turns = -(-blocks // wanted)
    return -(-blocks // turns), turns


def tile_order(
    rows: Any, block_rows: int, depth: int, width: int, blocking: Blocking, known: Any
) -> TileOrder:
    parts, turns = split_depth(depth, width, blocking)
    by_rows = Mode(tiles_over(rows, block_rows), {"row": block_rows})
    by_columns = Mode(tiles_over(width, blocking.columns), {"column": blocking.columns})
    by_parts = Mode(parts, {"part": 1, "depth": turns * blocking.depth})
    inner = (by_columns, by_parts) if blocking.parts_first else (by_parts, by_columns)
    return TileOrder((by_rows, *inner), Mode(turns, {"depth": blocking.depth}), known=known)


def skinny_products() -> Operator:
    """`x @ weight + bias` for each weight. A `strided` result may be a view of a shared buffer."""
    return own_kernels.own_operator(_SCHEMA, _eager, _lower)


def _eager(x: Tensor, weights: Sequence[Tensor], biases: Sequence[Any], *_: Any) -> list[Tensor]:
    totals = (x.float() @ weight.float() for weight in weights)
    return [
        (total if bias is None else total + bias).to(x.dtype).contiguous()
        for total, bias in zip(totals, biases, strict=True)
    ]


def _lower(
    x: Any,
    weights: Sequence[Any],
    biases: Sequence[Any],
    settings: Sequence[int],
    tf32: bool,
    strided: Sequence[bool],
) -> list[Any]:
    blocking, dtype = Blocking(*settings), x.get_dtype()
    rows, depth = sizes_of(x)[0], sizes_of(weights[0])[0]
    widths = [sizes_of(weight)[1] for weight in weights]
    # Each weight's columns start at a whole tile, so that a program reads only one weight.
    padded = (tiles_over(width, blocking.columns) * blocking.columns for width in widths[:-1])
    offsets = [0, *itertools.accumulate(padded)]
    operands = [own_kernels.in_memory(each) for each in (x, *weights)]
    kernel = _kernel(operands, rows, depth, offsets, widths, blocking, tf32)
    width = offsets[-1] + widths[-1]
    parts, _ = split_depth(depth, width, blocking)
    is_final = parts == 1 and all(bias is None for bias in biases)
    stored_as = dtype if is_final else torch.float32
    partials = own_kernels.launched(kernel, operands, (parts, rows, width), stored_as)
    results = []
    for offset, width, bias, may_be_view in zip(offsets, widths, biases, strided, strict=True):
        total = _summed(lowered(aten.slice.Tensor, partials, 2, offset, offset + width), parts)
        if bias is not None:
            total = lowered(aten.add.Tensor, total, converted(bias, torch.float32))
        total = converted(total, dtype)
        results.append(total if may_be_view else lowered(aten.clone.default, total))
    return results


def _summed(partials: Any, parts: int) -> Any:
    if parts > _MOST_ADDED_PARTS:
        return own_kernels.summed_in_one_launch(partials, 0)
    total, *others = (lowered(aten.select.int, partials, 0, part) for part in range(parts))
    for other in others:
        total = lowered(aten.add.Tensor, total, other)
    return total


def _kernel(
    operands: Sequence[Operand],
    rows: Any,
    depth: int,
    offsets: Sequence[int],
    widths: Sequence[int],
    blocking: Blocking,
    tf32: bool,
) -> Kernel:
    x, *weights = operands
    width, block_rows = offsets[-1] + widths[-1], row_block(own_kernels.size_hint(rows))
    order = tile_order(rows, block_rows, depth, width, blocking, own_kernels.size_ranges())
    row, column = order.span("row", block_rows), order.span("column", blocking.columns)
    deep = order.span("depth", blocking.depth)
    turns = order.loop.extent
    ends = [*offsets[1:], column.high + 1]
    own = [Span(0, end - offset - 1) for offset, end in zip(offsets, ends, strict=True)]

    def by_weight(values: Sequence[Any]) -> str:
        """The value for this program's weight. Equal ones stay a constant that Triton can see."""
        code = str(values[0])
        for offset, before, value in zip(offsets[1:], values, values[1:], strict=False):
            code = code if value == before else f"tl.where(first >= {offset}, {value}, {code})"
        return code

    row_checks = order.checks("row", row, rows, '{{size("X", 0)}}')
    column_checks = {
        check: None
        for span, size in zip(own, widths, strict=True)
        for check in order.checks("own_column", span, size, by_weight(widths))
    }
    values = {
        "order": order,
        "blocking": blocking,
        "rows": block_rows,
        "turns": turns if turns <= _MOST_UNROLLED else f"{turns} * tl.num_programs(1)",
        "x": x,
        "weights": [f"W{number}" for number in range(len(weights))],
        "offsets": offsets,
        "depth_strides": [weight.strides[0] for weight in weights],
        "column_strides": [weight.strides[1] for weight in weights],
        "by_weight": by_weight,
        "w_checks": [*column_checks, *order.checks("across", deep, depth)],
        "x_checks": [*row_checks, *order.checks("down", deep, depth)],
        "out_checks": [*row_checks, *order.checks("column", column, width)],
        "precision": "tf32" if tf32 else "ieee",
        "index_type": order.index_type(
            zip((row, deep), x.strides, strict=True),
            *(zip((deep, at), w.strides, strict=True) for at, w in zip(own, weights, strict=True)),
            [(order.span("part"), (row.high + 1) * width), (row, width), (column, 1)],
        ),
    }
    return Kernel("skinny_product", _TEXT, values, order.programs, WARPS, blocking.stages)
