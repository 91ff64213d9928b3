"""The sizes that a dynamic graph was really called with."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate

from tunesmith.graph.samples import Sample
from tunesmith.graph.symbolic import Point
from tunesmith.space.ranges import SizeRange, Sizes, octaves, work

_MOST_OCTAVES = 24  # examples, besides the extremes; each may hold a batch of indices


@dataclass(frozen=True)
class Example:
    """One call, with enough kept to make it again."""

    point: Point
    samples: dict[int, Sample]  # by node, where they differ from call to call


@dataclass
class Seen:
    """Every size is counted. The first in each power of two, and the extremes, are examples."""

    calls: Counter[Sizes] = field(default_factory=Counter)
    examples: dict[Sizes, Example] = field(default_factory=dict)

    def add(self, sizes: Sizes, example: Callable[[], Example]) -> None:
        """If `example` raises, the call is not counted."""
        if sizes not in self.calls and sizes in (kept := _worth_keeping([*self.examples, sizes])):
            self.examples = {each: self.examples.get(each) or example() for each in kept}
        self.calls[sizes] += 1

    def merged(self, other: "Seen") -> "Seen":
        calls = self.calls.copy()
        calls.update(other.calls)  # a sum would drop the sizes that have no call
        return Seen(calls, other.examples | self.examples)

    def only(self, wanted: Callable[[Sizes], bool]) -> "Seen":
        calls = Counter({sizes: count for sizes, count in self.calls.items() if wanted(sizes)})
        return Seen(calls, {sizes: each for sizes, each in self.examples.items() if wanted(sizes)})

    @property
    def range(self) -> SizeRange:
        return SizeRange.around(self.calls)

    @property
    def weights(self) -> dict[Sizes, int]:
        return {sizes: count * work(sizes) for sizes, count in self.calls.items()}

    @property
    def typical(self) -> Sizes:
        """The example nearest to the size that splits the program's work in half."""
        order = sorted(self.weights.items(), key=lambda entry: work(entry[0]))
        totals = list(accumulate(weight for _, weight in order))
        median = order[next(at for at, total in enumerate(totals) if 2 * total >= totals[-1])][0]
        return min(self.examples, key=SizeRange.at(median).gap_to)


def _worth_keeping(points: list[Sizes]) -> list[Sizes]:
    firsts = {octaves(sizes): sizes for sizes in reversed(points)}.values()
    kept = set([sizes for sizes in points if sizes in firsts][:_MOST_OCTAVES])
    for column in zip(*points, strict=True):
        kept |= {points[column.index(end(column))] for end in (min, max)}
    return [sizes for sizes in points if sizes in kept]
