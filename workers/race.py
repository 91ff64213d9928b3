"""Interleaved timing, and the test that tells a real gain from noise."""

import functools
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence

Sampler = Callable[[], float]

SCREEN_ROUNDS = 5
_HOPELESS = 3.0  # times the baseline in each of two rounds
# Rounds after which a race may end, and the seconds after which it is a tie if still undecided.
_LOOKS = {10: 20.0, 20: 20.0, 40: 20.0, 80: 2.0, 160: 2.0, 320: 0.0}
_RISK = 0.0015  # of a false verdict at one look, so under 1% over all six
_MOST_REPEATS = 2  # of disturbed rounds in one race; a GPU may stay throttled for good


class Race:
    """Times several programs in turn, so that drift and disturbance reach all alike."""

    def __init__(
        self, samplers: Sequence[Sampler], was_disturbed: Callable[[], bool] = lambda: False
    ) -> None:
        self._samplers = samplers
        self._was_disturbed = was_disturbed
        self._running = list(range(len(samplers)))
        self._repeats_left = _MOST_REPEATS
        self._started = time.monotonic()
        self.samples: list[list[float]] = [[] for _ in samplers]
        self.repeated = 0  # rounds that were thrown away

    def run_to(self, rounds: int) -> None:
        lanes = self._running
        while (done := len(self.samples[lanes[0]])) < rounds:
            for turn in range(done, rounds):
                for lane in reversed(lanes) if turn % 2 else lanes:
                    self.samples[lane].append(self._samplers[lane]())
            if self._repeats_left and self._was_disturbed():
                self._repeats_left -= 1
                self.repeated += rounds - done
                for lane in lanes:
                    del self.samples[lane][done:]

    def median(self, lane: int) -> float:
        return statistics.median(self.samples[lane])

    def spread(self, lane: int) -> float:
        low, median, high = statistics.quantiles(self.samples[lane], method="inclusive")
        return (high - low) / median

    def ratios(self, lane: int, rival: int) -> list[float]:
        """For the rounds that both ran."""
        return [a / b for a, b in zip(self.samples[lane], self.samples[rival], strict=False)]

    def against(self, lane: int, leader: int) -> float:
        """Its seconds on the leader's scale, which drift after it was dropped does not change."""
        return statistics.median(self.ratios(lane, leader)) * self.median(leader)

    def screen(self, lane: int, rival: int) -> None:
        self.run_to(2)
        if min(self.ratios(lane, rival)) < _HOPELESS:
            self.run_to(SCREEN_ROUNDS)

    def beats(self, lane: int, rivals: Sequence[int], least_gain: float) -> bool:
        """Race on until `lane` is faster than each rival by `least_gain`, or cannot be shown so."""
        for rounds in self._looks():
            wins = min(self._wins(lane, rival, least_gain, rounds) for rival in rivals)
            if _beyond_chance(wins, rounds):
                return True
            if _beyond_chance(rounds - wins, rounds):
                break
        return False

    def heat(self, lanes: Sequence[int], least_gain: float) -> int:
        """Drop those that are clearly slower until the rest are tied. Returns the leader."""
        field = list(lanes)
        for rounds in self._looks():
            leader = min(field, key=functools.partial(self.against, leader=field[0]))
            for lane in [each for each in field if each != leader]:
                if _beyond_chance(self._wins(leader, lane, 0, rounds), rounds):
                    field.remove(lane)
                    self._running.remove(lane)
            gaps = (self._wins(leader, lane, least_gain, rounds) for lane in field)
            if all(_beyond_chance(rounds - wins, rounds) for wins in gaps):
                break
        return leader

    def _looks(self) -> Iterator[int]:
        for rounds, seconds in _LOOKS.items():
            self.run_to(rounds)
            yield rounds
            has_more = len(self.samples[self._running[0]]) > rounds
            if not has_more and time.monotonic() - self._started > seconds:
                return

    def _wins(self, lane: int, rival: int, gain: float, rounds: int) -> int:
        return sum(ratio < 1 - gain for ratio in self.ratios(lane, rival)[:rounds])


@functools.cache
def _beyond_chance(wins: int, rounds: int) -> bool:
    """The sign test, which assumes nothing about the shape of the noise."""
    ways = sum(math.comb(rounds, count) for count in range(wins, rounds + 1))
    return ways <= _RISK * (1 << rounds)
