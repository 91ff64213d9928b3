"""Ranges of dynamic sizes, and the ones that a plan was tuned for."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

Sizes = tuple[int, ...]  # of a graph's symbols, those that set the size of a tensor

MOST_RANGES = 8  # for one graph; each that changes anything costs a lookup one more compile
_ENTRY = "sizes"  # among a plan's choices, where no site has this key


@dataclass(frozen=True)
class SizeRange:
    low: Sizes
    high: Sizes

    @classmethod
    def at(cls, sizes: Sizes) -> "SizeRange":
        return cls(sizes, sizes)

    @classmethod
    def around(cls, points: Collection[Sizes]) -> "SizeRange":
        columns = list(zip(*points, strict=True))
        return cls(tuple(map(min, columns)), tuple(map(max, columns)))

    def __contains__(self, point: Sizes) -> bool:
        return all(a <= n <= b for a, n, b in zip(self.low, point, self.high, strict=False))

    def including(self, sizes: Sizes) -> "SizeRange":
        return self.around([self.low, self.high, sizes])

    def gap_to(self, sizes: Sizes) -> float:
        """The largest factor by which any of these lies outside."""
        ends = zip(self.low, sizes, self.high, strict=True)
        return max((max(_at_least_1(a, n), _at_least_1(n, b)) for a, n, b in ends), default=1.0)

    def __str__(self) -> str:
        ends = zip(self.low, self.high, strict=True)
        return " by ".join(str(a) if a == b else f"{a} to {b}" for a, b in ends)


def _at_least_1(above: int, below: int) -> float:
    return max(1.0, above / max(below, 1))


def work(sizes: Sizes) -> int:
    """A call's rough weight."""
    return math.prod(max(size, 1) for size in sizes)


def octaves(sizes: Sizes) -> Sizes:
    return tuple(size.bit_length() for size in sizes)


@dataclass(frozen=True)
class Span:
    """Stored with the plan of a dynamic graph."""

    hints: tuple[int, ...]  # all of its symbols, where its sites were searched and are keyed
    seen: SizeRange
    won: SizeRange  # where the plan applies

    @property
    def start(self) -> SizeRange:
        return SizeRange.at(self.hints[: len(self.seen.low)])

    def stored_with(self, choices: dict[str, Any]) -> dict[str, Any]:
        ends = [self.seen.low, self.seen.high, self.won.low, self.won.high]
        return {**choices, _ENTRY: [self.hints, *ends]}

    def key_among(self, stored: Mapping[str, Any], wanted: str) -> str:
        """Where its plan goes, beside the `stored` ones of its graph. With no room, `wanted`."""
        hints = {
            key: (span := Span.split_from(each)[0]) and span.hints for key, each in stored.items()
        }
        keys = [wanted, *range_keys(graph_key_of(wanted))]
        same = (key for key in keys if hints.get(key) == self.hints)
        free = (key for key in keys if not hints.get(key))
        return next(chain(same, free), wanted)

    @classmethod
    def split_from(cls, stored: Any) -> tuple["Span | None", Any]:
        """The span, if there is a valid one, and the choices without it."""
        match stored:
            case {"sizes": [list(hints), list(), list(), list(), list()] as parts, **choices} if (
                all(type(n) is int and n.bit_length() <= 64 for part in parts for n in part)
                and len({len(part) for part in parts[1:]}) == 1
                and len(hints) >= len(parts[1])
            ):
                ends = [tuple(part) for part in parts[1:]]
                return cls(tuple(hints), SizeRange(*ends[:2]), SizeRange(*ends[2:])), choices
        return None, stored


def range_keys(graph_key: str) -> list[str]:
    """What a dynamic graph's plans are stored under, the earliest first."""
    return [f"{graph_key}@{place}" for place in range(MOST_RANGES)]


def graph_key_of(plan_key: str) -> str:
    return plan_key.partition("@")[0]
