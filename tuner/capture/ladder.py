"""Sizes at which to time an exported graph, whose program showed only one."""

from collections import Counter
from collections.abc import Iterator

import torch

from tunesmith.capture.seen import Example, Seen
from tunesmith.capture.workload import CapturedGraph
from tunesmith.graph.samples import Kept
from tunesmith.space.ranges import SizeRange, Sizes

_STEP = 4  # a plan's range does not grow across a wider gap


def ladder(captured: CapturedGraph, exported: SizeRange) -> Seen:
    """One call at the example's sizes, and examples from there to both ends of the range."""
    assert captured.graph
    start = tuple(map(int, captured.graph.sizes))
    rungs = [start, *_towards(start, exported.low), *_towards(start, exported.high)]
    kept = {index: each for index, each in captured.samples.items() if isinstance(each, Kept)}
    examples = {}
    for sizes in rungs:
        spec = captured.graph.at(sizes).spec
        resized = (index for index in kept if spec(index).size != kept[index].values.shape)
        examples[sizes] = Example(sizes, {i: _repeated(kept[i], spec(i).size) for i in resized})
    return Seen(Counter({sizes: int(sizes == start) for sizes in rungs}), examples)


def _towards(sizes: Sizes, end: Sizes) -> Iterator[Sizes]:
    """Through odd sizes, where code that needs whole blocks is at its worst."""
    while sizes != end:
        sizes = tuple(
            min(last, _STEP * n - 1) if n < last else max(last, min(n, -(-n // _STEP) | 1))
            for n, last in zip(sizes, end, strict=True)
        )
        yield sizes


def _repeated(sample: Kept, size: tuple[int, ...]) -> Kept:
    values = sample.values
    for dim, length in enumerate(size):
        values = values.index_select(dim, torch.arange(length, device="cpu") % values.shape[dim])
    return Kept(values)
