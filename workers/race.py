"""Interleaved timing, and the test that tells a real gain from noise."""

import math
import statistics
import time
from collections.abc import Callable, Sequence

Sampler = Callable[[], float]

# Two builds of one program differ by about this much, from where their code and data land.
LEAST_GAIN = {"cpu": 0.03, "cuda": 0.01}

_SCREEN_ROUNDS = 5
_HOPELESS = 3.0  # times the baseline in each of two rounds
_LOOKS = (10, 20, 40, 80)  # rounds after which a duel may end
_RISK = 0.002  # of a false verdict at one look, so under 1% over all four
_DUEL_SECONDS = 20.0  # an undecided duel that has taken this long is a tie


class Race:
    """Times several programs in turn, so that drift and disturbance reach all alike."""

    def __init__(self, samplers: Sequence[Sampler]) -> None:
        self._samplers = samplers
        self.samples: list[list[float]] = [[] for _ in samplers]

    def run_to(self, rounds: int) -> None:
        while (done := len(self.samples[0])) < rounds:
            lanes = range(len(self._samplers))
            for lane in reversed(lanes) if done % 2 else lanes:
                self.samples[lane].append(self._samplers[lane]())

    def median(self, lane: int) -> float:
        return statistics.median(self.samples[lane])

    def spread(self, lane: int) -> float:
        low, median, high = statistics.quantiles(self.samples[lane], method="inclusive")
        return (high - low) / median

    def ratios(self, lane: int, rival: int) -> list[float]:
        return [a / b for a, b in zip(self.samples[lane], self.samples[rival], strict=True)]

    def screen(self, lane: int, rival: int) -> None:
        self.run_to(2)
        if min(self.ratios(lane, rival)) < _HOPELESS:
            self.run_to(_SCREEN_ROUNDS)

    def beats(self, lane: int, rivals: Sequence[int], least_gain: float) -> bool:
        """Race on until `lane` is faster than each rival by `least_gain`, or cannot be shown so."""
        give_up = time.monotonic() + _DUEL_SECONDS
        for rounds in _LOOKS:
            self.run_to(rounds)
            wins = min(
                sum(ratio < 1 - least_gain for ratio in self.ratios(lane, rival)[:rounds])
                for rival in rivals
            )
            if _beyond_chance(wins, rounds):
                return True
            if _beyond_chance(rounds - wins, rounds) or time.monotonic() > give_up:
                break
        return False


def _beyond_chance(wins: int, rounds: int) -> bool:
    """The sign test, which assumes nothing about the shape of the noise."""
    ways = sum(math.comb(rounds, count) for count in range(wins, rounds + 1))
    return ways <= _RISK * (1 << rounds)
