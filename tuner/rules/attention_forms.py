"""One form of attention that every back end can be put in, and attention in matrix products.

Forward gives the output and a logsumexp of [batch, heads, queries]. A fully masked query has 0
for both. Backward takes those two, so it need not run on the back end that forward ran on.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from tunesmith.rules.precision import widened


class Attention(NamedTuple):
    query: Tensor  # [batch, heads, queries, size]
    key: Tensor  # its heads may each serve a group of the query's
    value: Tensor
    bias: Tensor | None
    causal: bool  # aligned at the first query and the first key
    scale: float | None


Gradients = tuple[Tensor, Tensor, Tensor, Tensor | None]  # of the query, key, value and bias


def scores_shape(call: Attention) -> tuple[int, ...]:
    return (*call.query.shape[:3], call.key.shape[2])


def _scale(call: Attention) -> float:
    return call.query.shape[-1] ** -0.5 if call.scale is None else call.scale


def _stacked(x: Tensor, call: Attention) -> Tensor:
    """A batch of matrices, one for each key head: a group's queries go one below another."""
    return x.reshape(call.key.shape[0] * call.key.shape[1], -1, x.shape[-1])


def _product(a: Tensor, b: Tensor, dtype: torch.dtype) -> Tensor:
    """As in the fused kernels: operands of the input's type on a GPU, and a float32 result."""
    if a.device.type == "cuda" and dtype.itemsize == 2:
        return torch.bmm(a.to(dtype), b.to(dtype), torch.float32)
    return torch.bmm(widened(a), widened(b))


def _causal(scores: Tensor, call: Attention, hidden: float) -> Tensor:
    if not call.causal:
        return scores
    queries, keys = (torch.arange(n, device=scores.device) for n in scores.shape[2:])
    return torch.where(keys <= queries[:, None], scores, hidden)


def _scores(call: Attention) -> Tensor:
    query, key = _stacked(call.query, call), _stacked(call.key, call)
    scores = _product(query, key.mT, query.dtype).view(scores_shape(call)) * _scale(call)
    scores = _causal(scores, call, -math.inf)
    return scores if call.bias is None else scores + call.bias


def decomposed(call: Attention) -> tuple[Tensor, Tensor]:
    """The guards for masked rows also keep Inductor from fusing this back into one call."""
    scores = _scores(call)
    peak = scores.amax(-1, keepdim=True)
    peak = torch.where(peak == -math.inf, 0, peak)
    weights = (scores - peak).exp()
    mass = weights.sum(-1, keepdim=True)
    mass = torch.where(mass == 0, 1, mass)
    dtype = call.query.dtype
    output = _product(_stacked(weights / mass, call), _stacked(call.value, call), dtype)
    return output.to(dtype).view(*scores.shape[:3], -1), (peak + mass.log()).squeeze(-1)


def decomposed_backward(
    call: Attention, grad: Tensor, output: Tensor, logsumexp: Tensor
) -> Gradients:
    dtype = call.query.dtype
    # Hidden again, so that a query's NaN does not reach the values after it.
    weights = _causal((_scores(call) - logsumexp.unsqueeze(-1)).exp(), call, 0)
    expected = (widened(grad) * widened(output)).sum(-1, keepdim=True)
    query, key, value, grad = (_stacked(each, call) for each in (*call[:3], grad))
    of_scores = weights * (_product(grad, value.mT, dtype).view(weights.shape) - expected)
    stacked = _stacked(of_scores, call)
    return (
        (_product(stacked, key, dtype) * _scale(call)).to(dtype).view(call.query.shape),
        (_product(stacked.mT, query, dtype) * _scale(call)).to(dtype).view(call.key.shape),
        _product(_stacked(weights, call).mT, grad, dtype).to(dtype).view(call.value.shape),
        of_scores.to(dtype),
    )
