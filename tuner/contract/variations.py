"""The same case at other sizes, and in other types and layouts."""

import math
import random
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from tunesmith.contract.case import REFUSALS, Case, tensors_in
from tunesmith.graph.samples import REGULAR_FLOATS

# Empty, single, primes and round numbers; the long ones reach rules for long rows.
SIZES = (0, 1, 2, 13, 64, 131, 1024, 1031, 8209)
_MOST_ELEMENTS = 100_000
_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool)
DTYPES = (*REGULAR_FLOATS * 4, *_INTEGERS)


def resized(case: Case, new: int, chance: random.Random) -> Case | None:
    """With each dimension of one of its sizes made `new` long. None if that is too large."""
    old = chance.choice([size for tensor in case.tensors for size in tensor.shape if size] or [0])

    def shape_of(sizes: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(new if size == old else size for size in sizes)

    if not old or any(math.prod(shape_of(t.shape)) > _MOST_ELEMENTS for t in case.tensors):
        return None

    def resize(tensor: Tensor) -> Tensor:
        if not tensor.numel():
            return tensor.new_zeros(shape_of(tensor.shape))
        if tensor.is_floating_point() and tensor.isfinite().all():
            low, high = (float(end) for end in torch.aminmax(tensor))
            return tensor.new_empty(shape_of(tensor.shape)).uniform_(low, high)
        return tensor.flatten()[torch.randint(tensor.numel(), shape_of(tensor.shape))]

    # A list that spells out the input's last sizes, as a norm's does, changes with them.
    first = tuple(case.tensors[0].shape)
    tails = [first[start:] for start in range(len(first))]
    args = [
        shape_of(tuple(arg)) if _are_ints(arg) and tuple(arg) in tails else arg for arg in case.args
    ]
    made = replace(case, args=args).mapped(resize)
    return made if _largest_result(made) <= _MOST_ELEMENTS else None


def _largest_result(case: Case) -> int:
    unrun = case.mapped(lambda tensor: tensor.to("meta"))
    with suppress(*REFUSALS):
        results = tensors_in(case.function(*unrun.args, **unrun.kwargs))
        return max((result.numel() for result in results), default=0)
    return 0


def _are_ints(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, int) for item in value)


def retyped(case: Case, dtype: torch.dtype) -> Case:
    return case.mapped(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor)


def relaid(case: Case, chance: random.Random) -> Case:
    layouts = [_contiguous, _channels_last, _shuffled_with_gaps, _broadcast]
    return case.mapped(lambda t: chance.choice(layouts)(t, chance) if t.dim() else t)


def _contiguous(tensor: Tensor, chance: random.Random) -> Tensor:
    return tensor.contiguous()


def _channels_last(tensor: Tensor, chance: random.Random) -> Tensor:
    dim = 1 if tensor.dim() > 2 else 0
    return tensor.movedim(dim, -1).contiguous().movedim(-1, dim)


def _shuffled_with_gaps(tensor: Tensor, chance: random.Random) -> Tensor:
    order = chance.sample(range(tensor.dim()), tensor.dim())
    spaced = tensor.new_zeros(*(tensor.shape[dim] for dim in order), 2)[..., 0]
    return spaced.permute([order.index(dim) for dim in range(tensor.dim())]).copy_(tensor)


def _broadcast(tensor: Tensor, chance: random.Random) -> Tensor:
    # Repeated indices would leave a scatter's result open.
    if not tensor.numel() or not tensor.is_floating_point():
        return tensor
    return tensor.narrow(chance.randrange(tensor.dim()), 0, 1).contiguous().expand_as(tensor)
