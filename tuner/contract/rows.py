"""Cases for reductions, scans, norms, scatters and attention."""

import math
import random
from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, randn

from tunesmith.contract.case import Case

# Exact and padded blocks, along memory and across it.
_ROWS = [((2, 4096), 1), ((3, 4099), -1), ((2, 2, 17000), 2), ((259, 5), 0), ((2, 1200, 3), 1)]
_IMAGES = [(2, 4, 64, 64), (3, 6, 67, 67), (2, 6, 3, 7, 13), (1, 4, 4099), (300, 4), (2, 4, 5, 3)]


def cases(chance: random.Random) -> Iterator[Case]:
    """In float32. The suite varies their types, layouts and values, but not their sizes."""
    for family in (_long_rows, _short_rows, _norms, _scatters, _attention):
        yield from family()


def _long_rows() -> Iterator[Case]:
    reductions: list[Callable[..., object]] = [torch.sum, torch.logsumexp, torch.var, torch.std]
    reductions += [torch.var_mean, torch.std_mean]
    along: list[Callable[..., object]] = [torch.softmax, torch.log_softmax, torch.max, torch.min]
    along += [torch.cumsum, torch.logcumsumexp]
    for shape, dim in _ROWS:
        x = randn(shape)
        half_masked = x.clone()
        half_masked.narrow(dim, 0, shape[dim] // 2).fill_(-math.inf)
        yield from (Case(function, (x, dim)) for function in reductions + along)
        yield from (Case(f, (half_masked, dim)) for f in (*along[:2], torch.logsumexp, along[-1]))
        # Forward alone: torch 2.11 traces its backward as a loop over the row.
        yield Case(torch.no_grad()(torch.cumprod), (1 + x / 100, dim))
        yield Case(torch.var_mean, (x + 1000, dim), {"correction": 0, "keepdim": True})
    for shape, dims in [((40, 3, 130), (0, 2)), ((300, 3, 5), (0, 2)), ((2, 70, 70), (1, 2))]:
        yield from (Case(function, (randn(shape), dims)) for function in reductions)
    yield from (Case(function, (randn(70, 71),)) for function in (torch.sum, torch.var))


def _short_rows() -> Iterator[Case]:
    awkward = [[1, -math.inf, -math.inf, -math.inf], [0.0, -math.nan, math.inf, -0.0]]
    for largest in (True, False):
        yield Case(torch.topk, (torch.tensor(awkward), 4, -1, largest))
        yield Case(torch.topk, (randn(9, 60), 8, -1, largest))
    for p in (0.5, 1.0, 1.5, 2.0, 3.0, math.inf):
        points = randn(2, 7, 3)
        yield Case(torch.cdist, (points, torch.cat([points[:, :2], randn(2, 9, 3)], 1), p))


def _batch_norm(x: Tensor, *others: Tensor, training: bool) -> Tensor:
    weight, bias, mean, variance = others
    return F.batch_norm(x, mean.detach(), variance.detach().abs(), weight, bias, training)


def _norms() -> Iterator[Case]:
    aten = torch.ops.aten
    for shape in _IMAGES:
        weight, bias, mean, variance = (randn(shape[1]) for _ in range(4))
        image = randn(shape) + 3
        for x in (image, image.movedim(1, -1).contiguous().movedim(-1, 1)):
            yield Case(F.group_norm, (x, 2, weight, bias))
            yield Case(F.group_norm, (x, 1))
            yield Case(F.layer_norm, (x, shape[1:], randn(shape[1:]), randn(shape[1:])))
            yield Case(F.layer_norm, (x, shape[-2:]))
            yield Case(partial(_batch_norm, training=True), (x, weight, bias, mean, variance))
            # Only a compile calls these three.
            yield Case(aten._native_batch_norm_legit.no_stats, (x, weight, bias, True, 0.1, 1e-5))
            yield Case(aten._native_batch_norm_legit.no_stats, (x, None, None, True, 0.1, 1e-5))
            running = (x, weight, bias, mean, variance.abs())
            yield Case(aten._native_batch_norm_legit_functional, (*running, True, 0.1, 1e-5))
            yield Case(aten._native_batch_norm_legit_no_training, (*running, 0.1, 1e-5))


def _scatter_rows(x: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return x.scatter_add(dim, index.view(-1, *[1] * (x.dim() - 1 - dim)).expand_as(src), src)


def _scatters() -> Iterator[Case]:
    for rows, tokens in [(2, 1100), (7, 600), (101, 14), (1, 2), (40, 40)]:
        index = torch.randint(rows, (tokens,))
        index[-1] = index[0]
        for padding in (None, int(index[0])):
            yield Case(F.embedding, (index.view(2, -1), randn(rows, 5), padding))
        yield Case(F.embedding, (index.int(), randn(rows, 1)))
        for outer, inner in [((), ()), ((), (5,)), ((2,), (3,))]:
            x, source = randn(*outer, rows, *inner), randn(*outer, tokens, *inner)
            dim = len(outer)
            yield Case(torch.index_add, (x, dim, index, source), {"alpha": 1 + dim})
            yield Case(_scatter_rows, (x, dim, index, source))
            indices = [*[None] * dim, index - rows * (index % 2)]
            yield Case(torch.ops.aten.index_put, (x, indices, source, True))
        yield Case(torch.index_put, (randn(rows, 5), [index.view(2, -1)], randn(5), True))


def _attend(query: Tensor, key: Tensor, value: Tensor, keep: Tensor | None, causal: bool) -> Tensor:
    grouped = query.shape[1] != key.shape[1]
    return F.scaled_dot_product_attention(query, key, value, keep, 0.0, causal, enable_gqa=grouped)


def _attention() -> Iterator[Case]:
    for queries, keys, key_heads in [(49, 49, 4), (5, 19, 2), (23, 17, 4), (1, 67, 1), (32, 32, 2)]:
        query = randn(2, queries, 4, 16).transpose(1, 2)
        key, value = (randn(2, key_heads, keys, 16) for _ in range(2))
        keep = torch.rand(2, 1, queries, keys) > 0.3
        keep[0, :, 0] = False
        for mask, causal in [(None, False), (None, True), (keep, False), (keep[1, 0], False)]:
            yield Case(_attend, (query, key, value, mask, causal))
