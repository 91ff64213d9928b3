"""Where one size's decision gives way to the next one's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tunesmith.space.ranges import SizeRange, Sizes, work
from tunesmith.space.variant import Variant

# Unless its author asked for buckets. Further apart, a size between them is like neither.
_MOST_GAP = 2.0


@dataclass(frozen=True)
class Measured:
    """One tuned size."""

    point: Sizes
    best: Variant
    times: Mapping[Variant, float]  # of what is right there, in any one unit


def neighbours(points: Sequence[Sizes], *, is_bucketed: bool) -> list[tuple[int, int]]:
    """Pairs of places in `points`, the smaller first, between which decisions are stretched."""
    pairs, ends = [], list[int]()  # of chains that grow in every size
    for at in sorted(range(len(points)), key=lambda at: (work(points[at]), points[at])):
        point = points[at]
        near = [
            (sum(a != b for a, b in zip(points[end], point, strict=True)), gap, end)
            for end in ends
            if all(a <= b for a, b in zip(points[end], point, strict=True))
            if (gap := SizeRange.at(points[end]).gap_to(point)) <= _MOST_GAP or is_bucketed
        ]
        if near:
            end = min(near)[2]
            pairs.append((end, at))
            ends.remove(end)
        ends.append(at)
    return pairs


def ranges(measured: Sequence[Measured], *, is_bucketed: bool) -> list[SizeRange]:
    covers = [SizeRange.at(each.point) for each in measured]
    for low, high in neighbours([each.point for each in measured], is_bucketed=is_bucketed):
        if (share := _crossing(measured[low], measured[high])) is None:
            continue
        ends = list(zip(measured[low].point, measured[high].point, strict=True))
        last = tuple(_between(a, b, share) for a, b in ends)
        covers[low] = covers[low].including(last)
        first = tuple(min(size + 1, b) for size, (_, b) in zip(last, ends, strict=True))
        covers[high] = covers[high].including(first)
    return covers


def _crossing(low: Measured, high: Measured) -> float | None:
    """How far from `low` to `high` their winners tie, if each one's lead shrinks steadily."""
    lead_below, lead_above = _lead(low, high.best), _lead(high, low.best)
    if lead_below is None and lead_above is None:
        return None
    if lead_below is None or lead_above is None:
        return float(lead_below is None)  # only the one that runs at both ends
    return lead_below / (lead_below + lead_above) if lead_below + lead_above else 0.5


def _lead(at: Measured, other: Variant) -> float | None:
    if other not in at.times:
        return None
    return max(0.0, math.log(at.times[other] / at.times[at.best]))


def _between(low: int, high: int, share: float) -> int:
    if low == high:
        return low
    base = max(low, 1)
    return max(low, min(high - 1, math.floor(base * (high / base) ** share)))
