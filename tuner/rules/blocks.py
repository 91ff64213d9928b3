"""Cutting long rows into blocks, so that a few rows can keep a whole device busy."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tunesmith.compiler.layouts import factorise, hint, is_static, memory_order, runs
from tunesmith.compiler.primitives import stored

aten = torch.ops.aten

BLOCKS = (64, 256, 1024, 4096, 16384)
_LONG_RUN = 1024  # along memory, a shorter block leaves most of a program's threads idle
_SHORT_RUN = 128  # and one this short is better read across, together with its neighbours
_FEWEST_BLOCKS = 4
_NEVER_SPLIT = 128  # Inductor reduces this many in one kernel, whatever their layout
# With this many rows, along memory or side by side, one stage already fills an H100.
_MANY_ROWS = 1024
_MANY_COLUMNS = 65536


class Blocks(NamedTuple):
    values: Tensor
    dim: int  # runs along a block; the one before it counts blocks
    length: int  # of a row, without its padding


def dims_of(x: Tensor, dim: int | Sequence[int] | None) -> list[int]:
    """A reduction's `dim` argument, for which nothing means everything."""
    given = [dim] if isinstance(dim, int) else dim or range(x.dim())
    return sorted(each % x.dim() for each in given) if x.dim() else []


def length_of(x: Tensor, dims: Sequence[int]) -> int:
    return math.prod(x.shape[dim] for dim in dims)


def is_along_memory(x: Tensor, dims: Sequence[int]) -> bool:
    return memory_order(x)[-1] in dims


def blocked_dims(x: Tensor, dims: Sequence[int]) -> list[int]:
    """Those that a first stage reduces, outermost first.

    A short innermost run, such as a group's channels in a channels-last image, is left for the
    second stage: the first then reads whole lines of memory.
    """
    order = memory_order(x, dims)
    *outer, innermost = runs(x, dims)
    if outer and innermost < _SHORT_RUN and is_along_memory(x, dims):
        while hint(length_of(x, order)) > math.prod(outer):
            order.pop()
    return order


def suits(x: Tensor, dims: Sequence[int], block: int) -> bool:
    """Do the rows hold several such blocks, of a size that can be read at full speed?"""
    if not dims or hint(x.numel()) == 0:
        return False
    first = blocked_dims(x, dims)
    fits = block >= _LONG_RUN if is_along_memory(x, first) else block <= _LONG_RUN
    return fits and hint(length_of(x, first)) >= _FEWEST_BLOCKS * block


def has_few_long_rows(x: Tensor, dims: Sequence[int], block: int) -> bool:
    return suits(x, dims, block) and has_few_rows(x, blocked_dims(x, dims))


def has_few_rows(x: Tensor, dims: Sequence[int]) -> bool:
    many = _MANY_ROWS if is_along_memory(x, dims) else _MANY_COLUMNS
    return hint(x.numel()) < many * hint(length_of(x, dims))


def divides(x: Tensor, dims: Sequence[int], block: int) -> bool:
    """Is no block padded?"""
    first = blocked_dims(x, dims)
    length = length_of(x, first)
    return is_static(length) and math.prod(factorise(length, block, runs(x, first))) == length


def padded(x: Tensor, dim: int, before: int, after: int, fill: float) -> Tensor:
    if is_static(before, after) and before == after == 0:
        return x
    result: Tensor = aten.constant_pad_nd(x, [0, 0] * (x.dim() - 1 - dim) + [before, after], fill)
    return result


def cut(x: Tensor, dims: Sequence[int], block: int, fill: float) -> tuple[Blocks, list[int]]:
    """`dims` merged and cut into blocks, and the order that x's dimensions were put in for it.

    That is memory's order, because Inductor's threads follow the order of a reduction's result.
    """
    order = memory_order(x)
    outer = [dim for dim in order[: order.index(dims[-1])] if dim not in dims]
    order = [*outer, *dims, *(dim for dim in order if dim not in (*outer, *dims))]
    at, length = len(outer), length_of(x, dims)
    count, size = factorise(length, block, runs(x, dims))
    rows = x.permute(order).flatten(at, at + len(dims) - 1)
    values = padded(rows, at, 0, count * size - length, fill).unflatten(at, (count, size))
    return Blocks(values, at + 1, length), order


def unpermuted(x: Tensor, order: Sequence[int]) -> Tensor:
    return x.permute([order.index(dim) for dim in range(len(order))])


def per_block(
    reduce: Callable[[Blocks], Sequence[Tensor]],
    x: Tensor,
    dims: Sequence[int],
    block: int,
    fill: float,
) -> list[Tensor]:
    """The first stage. Its results have x's rank, and reducing them over `dims` is the second.

    `reduce` keeps the dimension that it reduces.
    """
    first = blocked_dims(x, dims)
    blocks, order = cut(x, first, block, fill)
    at = blocks.dim - 1
    return [
        unpermuted(each.squeeze(blocks.dim).unflatten(at, [*[1] * (len(first) - 1), -1]), order)
        for each in reduce(blocks)
    ]


def lined_up(partial: Tensor, dims: Sequence[int]) -> Tensor:
    """A first stage's result with `dims` along memory, where Inductor would split them again."""
    lengths = [length for dim in dims if (length := hint(partial.shape[dim])) > 1]
    # With two, a short innermost run was left for the second stage, which follows that.
    if partial.device.type == "cpu" or len(lengths) != 1 or lengths[0] <= _NEVER_SPLIT:
        return partial
    return stored(partial, [*(dim for dim in range(partial.dim()) if dim not in dims), *dims])


def total(x: Tensor, dims: Sequence[int], block: int) -> Tensor:
    """A sum that keeps its dimensions, in two stages if the block suits them."""
    if suits(x, dims, block):
        (x,) = per_block(lambda b: [b.values.sum(b.dim, keepdim=True)], x, dims, block, 0)
        x = lined_up(x, dims)
    return x.sum(list(dims), keepdim=True) if dims else x
