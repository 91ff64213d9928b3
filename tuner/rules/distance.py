"""Distances between all pairs of rows, in a form that fuses with what follows."""

import math

import torch
from torch import Tensor

from tunesmith.rules.precision import are_plain_floats, widened
from tunesmith.rules.registry import rule

aten = torch.ops.aten


def _is_a_sum(a: Tensor, b: Tensor, p: float = 2.0, compute_mode: int | None = None) -> bool:
    """p = 0 counts and p = inf takes a maximum."""
    return are_plain_floats(a, b) and 0 < p < math.inf


@rule(aten._cdist_forward.default, aten._euclidean_dist.default, when=_is_a_sum)
def broadcast_distance(
    a: Tensor, b: Tensor, p: float = 2.0, compute_mode: int | None = None
) -> Tensor:
    gaps = widened(a).unsqueeze(-2) - widened(b).unsqueeze(-3)
    if p == 1:
        distances = gaps.abs().sum(-1)
    elif p == 2:
        distances = (gaps * gaps).sum(-1).sqrt()
    else:
        distances = gaps.abs().pow(p).sum(-1).pow(1 / p)
    return distances.to(a.dtype)
