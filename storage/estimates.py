"""What a measurement's samples say about its time. Each sample is from a pass of its own."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from scipy import special

RISK = 0.05
_TRIMMED = 0.4  # the slowest samples; a disturbance only ever slows one


@dataclass(frozen=True)
class Estimate:
    """Of a logarithm, so that the difference of two is a ratio."""

    centre: float
    variance: float
    freedom: float  # degrees of it; none if there was only one sample

    @classmethod
    def of(cls, samples: Iterable[float]) -> "Estimate":
        """The mean of the faster ones, with Yuen's variance for a trimmed mean."""
        logs = sorted(map(math.log, samples))
        cut = int(_TRIMMED * len(logs))
        kept = logs[: len(logs) - cut]
        if len(kept) < 2:
            return cls(kept[0], 0.0, 0)
        clamped = kept + [kept[-1]] * cut
        mean = statistics.fmean(clamped)
        squares = sum((each - mean) ** 2 for each in clamped)
        return cls(statistics.fmean(kept), squares / (len(kept) * (len(kept) - 1)), len(kept) - 1)

    def over(self, other: "Estimate") -> "Estimate":
        variance = self.variance + other.variance
        freedom = min(self.freedom, other.freedom)
        if freedom and variance:  # Welch's
            freedom = 1 / sum((e.variance / variance) ** 2 / e.freedom for e in (self, other))
        return Estimate(self.centre - other.centre, variance, freedom)

    @property
    def value(self) -> float:
        return math.exp(self.centre)

    @property
    def interval(self) -> tuple[float, float] | tuple[None, None]:
        if not self.freedom:
            return None, None
        reach = special.stdtrit(self.freedom, 1 - RISK / 2) * math.sqrt(self.variance)
        return math.exp(self.centre - reach), math.exp(self.centre + reach)

    @property
    def chance(self) -> float:
        """Of a value this far from 1, in either direction, from noise alone."""
        if not (self.freedom and self.variance):
            return float(not (self.freedom and self.centre))
        return 2 * float(special.stdtr(self.freedom, -abs(self.centre) / math.sqrt(self.variance)))


def geometric_means(series: Sequence[Sequence[float]]) -> list[float]:
    """Pass by pass, since what disturbs one case of a pass often disturbs the others."""
    return [statistics.geometric_mean(each) for each in zip(*series, strict=False)]
