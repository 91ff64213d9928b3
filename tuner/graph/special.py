"""Values that ordinary inputs lack, and that rules most often get wrong."""

import math
import random
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tunesmith.graph import operators
from tunesmith.graph.ir import Graph
from tunesmith.graph.samples import REGULAR_FLOATS
from tunesmith.graph.spec import TensorSpec, storage_of
from tunesmith.workers.protocol import SpecialCase

_LEVELS = 4  # few enough that the largest of a short row repeats
_ASSERTING = ("aten.binary_cross_entropy.default",)  # on a GPU, that would end the process
_CONVERSIONS = ("aten._to_copy.default", "aten.copy.default", "prims.convert_element_type.default")

Alteration = Callable[[Tensor, random.Random], None]


def special_cases(
    seed: int = 0, *, with_booleans: bool = False, spared: Collection[int] = ()
) -> list[SpecialCase]:
    """`with_booleans` clears rows of boolean tensors too. The inputs at `spared` are left."""

    def case(name: str, alteration: Alteration, booleans: bool = False) -> SpecialCase:
        dtypes = (*REGULAR_FLOATS, torch.bool) if booleans else REGULAR_FLOATS
        has_infinities = alteration in (_add_infinities, _mask_rows)
        return SpecialCase(name, partial(_alter, alteration, dtypes, seed, spared), has_infinities)

    return [
        case("NaN", _add_nans),
        case("infinities", _add_infinities),
        case("fully masked rows", _mask_rows, with_booleans),
        case("ties", _make_ties),
    ]


def special_cases_for(graph: Graph) -> list[SpecialCase]:
    """There are none where floats become integers, which for such values is undefined."""
    if any(node.op in _ASSERTING for node in graph.nodes):
        return []
    integers = [
        n for n in graph.nodes if isinstance(n.result, TensorSpec) and _is_integer(n.result)
    ]
    for node in integers:
        if node.op in _CONVERSIONS and graph.spec(node.operands[-1]).dtype.is_floating_point:
            return []
    calls = (node for node in graph.nodes if node.op in operators.CONVOLUTIONS)
    finite = graph.ancestors(
        ref.index for n in calls for ref in must_be_finite(n.op, n.args, n.kwargs)
    )
    return special_cases(
        # A cleared mask could uncover an index that is out of range.
        with_booleans=not any(node.is_input for node in integers),
        spared=[place for place, index in enumerate(graph.inputs) if index in finite],
    )


def must_be_finite(op: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """Operands that meet a convolution's padding, which ATen's own kernels skip or multiply."""
    if op not in operators.CONVOLUTIONS:
        return []
    named = operators.bind(operators.resolve(op), args, kwargs)
    if not any(named["padding"]) and max(named["stride"]) == 1:
        return []
    response = ["input" if named["transposed"] else "grad_output"] if "grad_output" in named else []
    return [named[name] for name in ("weight", *response)]


def _is_integer(spec: TensorSpec) -> bool:
    return not spec.dtype.is_floating_point and spec.dtype != torch.bool


def _alter(
    alteration: Alteration,
    dtypes: Sequence[torch.dtype],
    seed: int,
    spared: Collection[int],
    tensors: Sequence[Tensor],
) -> None:
    chance = random.Random(seed)
    for place, tensor in enumerate(tensors):
        if place not in spared and tensor.dtype in dtypes and tensor.numel() > 1:
            alteration(tensor.detach(), chance)


def _anywhere(tensor: Tensor, chance: random.Random) -> tuple[int, ...]:
    return tuple(chance.randrange(size) for size in tensor.shape)


def _add_nans(tensor: Tensor, chance: random.Random) -> None:
    for _ in range(2):
        tensor[_anywhere(tensor, chance)] = math.nan


def _add_infinities(tensor: Tensor, chance: random.Random) -> None:
    for value in (-math.inf, math.inf):
        tensor[_anywhere(tensor, chance)] = value


def _mask_rows(tensor: Tensor, chance: random.Random) -> None:
    """Along each dimension: a whole row, all of one but its first or last, and half of one."""
    for dim, length in enumerate(tensor.shape):
        start = _anywhere(tensor, chance)
        parts = [slice(None), slice(1, None), slice(-1), slice(length // 2)]
        if tensor.numel() < len(parts) * length:  # too few rows to keep them apart
            parts = [chance.choice(parts)]
        for shift, part in enumerate(parts):
            row = [(at + shift) % size for at, size in zip(start, tensor.shape, strict=True)]
            masked = -math.inf if tensor.is_floating_point() else False
            tensor.movedim(dim, -1)[(*row[:dim], *row[dim + 1 :])][part].fill_(masked)


def _make_ties(tensor: Tensor, chance: random.Random) -> None:
    low, high = (float(end) for end in torch.aminmax(tensor))
    if 0 < (step := (high - low) / _LEVELS) < math.inf:
        storage_of(tensor).div_(step).round_().mul_(step).clamp_(low, high)
