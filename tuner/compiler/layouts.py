"""Layouts as tuples of integers: the canonical form of some dimensions, and its factorisations.

Nothing here guards on a symbolic size. Choices made from its hint are right at every size.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed._pycute.int_tuple import flatten, suffix_product
from torch.distributed._pycute.layout import Layout, coalesce, logical_divide

_ALIGNMENT = 16  # Triton vectorises a load only where it can see multiples of this


def hint(size: Any) -> int:
    """The size being compiled for: for choosing between forms that are all right."""
    return size if isinstance(size, int) else int(size.node.hint)


def is_static(*sizes: Any) -> bool:
    return all(isinstance(size, int) for size in sizes)


def memory_order(x: Tensor, dims: Iterable[int] | None = None) -> list[int]:
    """Dimensions from the outermost to the innermost. Broadcast and single ones come first."""

    def step(dim: int) -> float:
        return (hint(x.shape[dim]) > 1 and hint(x.stride(dim))) or math.inf

    return sorted(sorted(range(x.dim()) if dims is None else dims), key=step, reverse=True)


def runs(x: Tensor, dims: Iterable[int]) -> tuple[int, ...]:
    """The lengths of the evenly spaced runs that these dimensions merge into, outermost first."""
    order = memory_order(x, dims)
    sizes, strides = (tuple(hint(each[d]) for d in order) for each in (x.shape, x.stride()))
    return flatten(coalesce(Layout(sizes, strides)).shape)


def factorise(length: int, wanted: int, within: Sequence[int] = ()) -> tuple[int, int]:
    """How many blocks of what size cover a length. The last is padded if nothing near divides.

    `within` gives the runs that make up the length. An exact block is a part of one run, or some
    whole ones, so that its addresses need no division.
    """
    if not is_static(length):
        # Never a single block, which broadcasting would guard on.
        enough: Any = torch.sym_max((length + wanted - 1) // wanted, 2)
        return enough, wanted
    shape = tuple(within) or (length,)
    aligned = math.gcd(shape[-1], wanted, _ALIGNMENT)
    exact = [
        size
        for run, inner in zip(shape, flatten(suffix_product(shape)), strict=True)
        for size in range(inner, min(run * inner + 1, 2 * wanted), inner)
        if 2 * size > wanted and run * inner % size == 0 and size % aligned == 0
    ]
    nearest = min(exact, key=lambda size: abs(math.log(size / wanted)), default=wanted)
    size, count = flatten(logical_divide(Layout(length), Layout(nearest)).shape)
    return count, size
