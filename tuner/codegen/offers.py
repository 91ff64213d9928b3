"""What else a compile could have chosen, and which kernels those choices tie together."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from torch.fx import Node

from tunesmith.compiler import structure
from tunesmith.compiler.schedule import Fused

_MOST_KERNELS = 6  # a norm's backward has five; mix-order pairs could chain through every layer


@dataclass(frozen=True)
class Offer:
    nodes: Sequence[Node]
    axis: str
    values: Sequence[str]


@dataclass(frozen=True)
class _Listener:
    heard: list[Offer]
    nodes: Sequence[Node]

    def pick(self, axis: str, offered: Collection[str]) -> None:
        if offered:
            self.heard.append(Offer(self.nodes, axis, list(offered)))


@contextmanager
def listening() -> Iterator[list[Offer]]:
    """Compiles inside take stock's choice at every point."""
    heard: list[Offer] = []
    with structure.choosing(partial(_Listener, heard)):
        yield heard


def by_axis(offers: Iterable[Offer]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for offer in offers:
        values[offer.axis] = list(dict.fromkeys([*values.get(offer.axis, ()), *offer.values]))
    return values


def grouped(kernels: list[Fused], offers: list[Offer]) -> list[list[Fused]]:
    """Kernels belong together where another structure would make them one."""
    place = {kernel: at for at, kernel in enumerate(kernels)}.__getitem__
    stages: dict[Node, list[Fused]] = defaultdict(list)
    for kernel in kernels:
        for anchor in kernel.anchors:
            stages[anchor].append(kernel)
    splits = [[*dict.fromkeys(each)] for each in stages.values() if len(set(each)) > 1]
    pairs = [[kernel for node in offer.nodes for kernel in stages[node]] for offer in offers]
    nearest = sorted(
        filter(None, pairs), key=lambda tie: max(map(place, tie)) - min(map(place, tie))
    )
    group_of = {kernel: frozenset([kernel]) for kernel in kernels}
    for tie in [*splits, *([*each, *_normalising(each, kernels)] for each in splits), *nearest]:
        joined = frozenset(kernel for tied in tie for kernel in group_of[tied])
        if len(joined) <= _MOST_KERNELS:
            group_of.update(dict.fromkeys(joined, joined))
    return [sorted(group, key=place) for group in dict.fromkeys(group_of.values())]


def _normalising(stages: list[Fused], kernels: list[Fused]) -> list[Fused]:
    """The first that reads both a split reduction's input and its result. Unsplit, they fuse."""
    source, result = stages[0].reads, set(stages[-1].stored)
    others = (kernel for kernel in kernels if kernel not in stages)
    return [kernel for kernel in others if kernel.reads & source and kernel.reads & result][:1]
