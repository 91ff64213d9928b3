"""Distances between all pairs of rows, in a form that fuses with what follows."""

import math

import torch
from torch import Tensor

from tunesmith.rules.precision import are_plain_floats, widened
from tunesmith.rules.registry import rule

aten = torch.ops.aten


# Floats, and p between 0 and infinity.
def _is_a_sum(a: Tensor, b: Tensor, p: float = 2.0, compute_mode: int | None = None) -> bool:
    """p = 0 counts and p = inf takes a maximum."""
    return are_plain_floats(a, b) and 0 < p < math.inf


# Subtracts by broadcasting and sums, which fuses with what follows.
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


def _is_a_maximum(a: Tensor, b: Tensor, p: float, compute_mode: int | None = None) -> bool:
    """Floats, with p = infinity."""
    return are_plain_floats(a, b) and p == math.inf


@rule(aten._cdist_forward.default, when=_is_a_maximum)
def broadcast_largest_gap(
    a: Tensor, b: Tensor, p: float, compute_mode: int | None = None
) -> Tensor:
    """Subtracts all pairs of rows inside a maximum, which fuses with what follows."""
    gaps = (widened(a).unsqueeze(-2) - widened(b).unsqueeze(-3)).abs()
    return torch.where(gaps.isnan(), 0, gaps).amax(-1).to(a.dtype)  # the kernel passes over NaN


def _has_slopes(grad: Tensor, a: Tensor, b: Tensor, p: float, distances: Tensor) -> bool:
    """Floats, with p > 0 and a first operand that is not broadcast."""
    return are_plain_floats(grad, a, b) and p > 0 and a.shape[:-1] == distances.shape[:-1]


@rule(aten._cdist_backward.default, when=_has_slopes)
def broadcast_distance_backward(
    grad: Tensor, a: Tensor, b: Tensor, p: float, distances: Tensor
) -> Tensor:
    """Sums each pair's slope as it is computed, where the kernel stores them all first."""
    gaps = widened(a).unsqueeze(-2) - widened(b).unsqueeze(-3)
    grad, distances = widened(grad).unsqueeze(-1), widened(distances).unsqueeze(-1)
    if p == 1:
        terms = grad * gaps.sign()
    elif p == math.inf:
        terms = grad * gaps.sign() * (gaps.abs() == distances)
    else:
        slopes = gaps if p == 2 else gaps.sign() * gaps.abs().pow(p - 1)
        is_flat = (distances == 0) | (gaps == 0) if p < 1 else distances == 0
        terms = torch.where(is_flat, 0, slopes * grad / distances.pow(p - 1))
    if a.device.type == "cpu" and p in (1, math.inf):  # its kernel compares by arithmetic
        compared = gaps if p == 1 else gaps.abs() - distances
        terms = torch.where(compared.isnan(), math.nan, terms)
    return terms.sum(-2).to(a.dtype)
