"""Cases for products, convolutions, pooling and upsampling."""

import random
from collections.abc import Iterator

import torch
import torch.nn.functional as F

from tunesmith.contract.case import Case

_ROUNDS = 12  # of random settings, for each rank
_SCALES: list[dict[str, float]] = [{}, {"beta": 0}, {"beta": 0.5, "alpha": -2}]


def cases(chance: random.Random) -> Iterator[Case]:
    """In float32. The suite varies their types, layouts and values, but not their sizes."""
    yield from _products(chance)
    for rank in (1, 2, 3) * _ROUNDS:
        yield from _convolutions(chance, rank)
        yield from _poolings(chance, rank)
        yield from _resizings(chance, rank)


def _products(chance: random.Random) -> Iterator[Case]:
    """Deep, unaligned and skinny, and large enough for the rules that copy an operand."""
    for rows, depth, columns in [(5, 4099, 3), (8, 2048, 16), (131, 127, 257), (17, 513, 521)]:
        for batch in ((), (1,), (2,)):
            a, b = (
                torch.randn(*batch, rows, depth) / depth**0.5,
                torch.randn(*batch, depth, columns),
            )
            bias = torch.randn(chance.choice([(), (columns,), (rows, 1), (*batch, rows, columns)]))
            scales = chance.choice(_SCALES)
            yield Case(torch.bmm if batch else torch.mm, (a, b))
            yield Case(torch.baddbmm if batch else torch.addmm, (bias, a, b), scales)


def _some(chance: random.Random, rank: int, *values: int) -> list[int]:
    return chance.choices(values, k=rank)


def _convolutions(chance: random.Random, rank: int) -> Iterator[Case]:
    kernel = _some(chance, rank, 1, 2, 3, *[4, 5] * (rank < 3))
    ones, zeros = [1] * rank, [0] * rank
    any_way = [_some(chance, rank, *values) for values in [(1, 2, 3), (0, 1, 2), (1, 1, 2, 3)]]
    for groups, inner, outer, taps, (stride, padding, dilation) in [
        (3, 1, chance.randint(1, 2), kernel, any_way),
        (2, chance.randint(2, 4), chance.randint(1, 3), kernel, any_way),
        (1, 3, 13, kernel, any_way),
        (1, 9, 5, kernel, (kernel, zeros, ones)),
        (1, 9, 5, ones, (ones, zeros, ones)),
    ]:
        transposed = chance.random() < 0.4
        extra = [chance.randrange(step) * transposed for step in stride]
        channels = [groups * inner, groups * outer]
        given, made = reversed(channels) if transposed else channels
        x = torch.randn(chance.randint(1, 2), given, *_some(chance, rank, 1, 5, 7, 8, 12))
        weight = torch.randn(groups * outer, inner, *taps) / 4
        bias = chance.choice([None, torch.randn(made)])
        settings = (stride, padding, dilation, transposed, extra, groups)
        yield Case(torch.convolution, (x, weight, bias, *settings))


def _poolings(chance: random.Random, rank: int) -> Iterator[Case]:
    kernel = _some(chance, rank, 1, 2, 3, 3, 5, 7)
    stride, dilation = _some(chance, rank, 1, 1, 2, 3), _some(chance, rank, 1, 1, 2)
    settings = (kernel, stride, [chance.randint(0, taps // 2) for taps in kernel])
    ceil_mode, counts_padding = (chance.random() < 0.5 for _ in range(2))
    x = torch.randn(*chance.choice([(3,), (2, 3)]), *_some(chance, rank, 7, 8, 13, 16))
    tied = x.round()
    yield Case(getattr(F, f"max_pool{rank}d"), (tied, *settings, dilation, ceil_mode))
    yield Case(getattr(F, f"max_pool{rank}d"), (tied, 7, chance.choice([3, 7]), 3))
    yield Case(getattr(F, f"avg_pool{rank}d"), (x, *settings, ceil_mode, counts_padding))
    pooled = _some(chance, rank, 1, 2, 3, 7, 8, 19)
    yield Case(getattr(F, f"adaptive_max_pool{rank}d"), (tied, pooled))
    yield Case(getattr(F, f"adaptive_avg_pool{rank}d"), (x, pooled))


def _resizings(chance: random.Random, rank: int) -> Iterator[Case]:
    x = torch.randn(2, 3, *_some(chance, rank, 1, 2, 4, 7))
    smooth = [["linear"], ["bilinear", "bicubic"], ["trilinear"]][rank - 1]
    factors = [float(factor) for factor in _some(chance, rank, 1, 2, 2, 3, 4, 8)]
    for growth in ({"scale_factor": factors}, {"size": _some(chance, rank, 1, 3, 6, 13, 17)}):
        for mode in ("nearest", "nearest-exact", *smooth):
            corners = chance.random() < 0.3 if mode in smooth else None
            yield Case(F.interpolate, (x,), {**growth, "mode": mode, "align_corners": corners})
