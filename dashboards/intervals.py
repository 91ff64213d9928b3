"""A confidence interval for a trial's time, which is the median of its samples."""

import math
from collections.abc import Sequence
from functools import cache

_RISK = 0.05


def median_interval(samples: Sequence[float]) -> tuple[float, float] | None:
    """At 95% or more, whatever the shape of the noise. Fewer than six samples give none."""
    if not (rank := _rank(len(samples))):
        return None
    ordered = sorted(samples)
    return ordered[rank - 1], ordered[-rank]


@cache
def _rank(count: int) -> int:
    """The furthest from either end that the median is still unlikely to lie beyond."""
    rank, ways = 0, 1
    while 2 * ways / (1 << count) <= _RISK:
        rank += 1
        ways += math.comb(count, rank)
    return rank
