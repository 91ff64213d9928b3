"""What a search has paid to see of a landscape, and how close it has come."""

import math
import random
import statistics
from dataclasses import dataclass, field

from tunesmith.replay.landscape import Shape
from tunesmith.search.grid import Point

CLOSE = 0.02  # to the optimum
_DRAWN = 3  # samples, of which an evaluation observes the median


@dataclass
class Searched:
    shape: Shape
    luck: random.Random
    evaluations: int = 0
    regret: float = math.inf  # of the configuration that looks best
    has_met_close: bool = False  # whether or not that looked best
    _best: float = math.inf
    _by_binary: dict[str, float] = field(default_factory=dict)

    def evaluate(self, point: Point) -> float | None:
        self.evaluations += 1
        if not (row := self.shape.rows[point]).samples:
            return None
        seen = statistics.median(self.luck.sample(row.samples, min(_DRAWN, len(row.samples))))
        if row.binary:
            seen = self._by_binary.setdefault(row.binary, seen)
        regret = row.true_time / self.shape.optimum - 1
        self.has_met_close |= regret <= CLOSE
        if seen < self._best:
            self._best, self.regret = seen, regret
        return seen


class Ledger:
    """For shapes that share a compile cache."""

    def __init__(self, shapes: list[Shape], seed: int) -> None:
        self.searches = [Searched(each, random.Random(f"{seed} {each.sizes}")) for each in shapes]
        self.compile_seconds = 0.0
        # Until their mean regret was first close, and until each had met a close configuration.
        self.seconds_to_close = self.seconds_to_meet = 0.0
        self.was_close = self.all_met = False
        self._compiled: set[Point] = set()

    def evaluate(self, search: Searched, point: Point) -> float | None:
        if point not in self._compiled:
            self._compiled.add(point)
            self.compile_seconds += search.shape.rows[point].compile_seconds
        seen = search.evaluate(point)
        if not self.was_close:
            self.seconds_to_close = self.compile_seconds
            logs = [math.log1p(each.regret) for each in self.searches]
            self.was_close = sum(logs) <= len(logs) * math.log1p(CLOSE)
        if not self.all_met:
            self.seconds_to_meet = self.compile_seconds
            self.all_met = all(each.has_met_close for each in self.searches)
        return seen
