"""One run of the real search and scheduler, with a landscape in place of the workers."""

import math
import random
import statistics
from collections import deque
from dataclasses import dataclass, field

from tunesmith.replay.landscape import Shape
from tunesmith.search.branch import Manner
from tunesmith.search.explorer import Member
from tunesmith.search.family import Family
from tunesmith.search.grid import Point, point_of
from tunesmith.search.samplers import OURS
from tunesmith.search.scheduler import Claim, Scheduler, Turn
from tunesmith.search.search import Screened, Search

IN_FLIGHT = 8  # builds; results come back in the order that they were asked for
CLOSE = 0.02  # to the optimum
_DRAWN = 3  # samples, of which an evaluation observes the median
# Evaluations for each shape. With so few, none is spent on a binary for its being built already;
# with so many, each is timed on every shape, as in a real run.
_SCARCE, _PLENTY = 16, 128


@dataclass(frozen=True)
class Terms:
    evaluations: int | None = None  # for each shape
    sampler: str = OURS
    alone: bool = False

    @property
    def reuse_cost(self) -> float:
        if self.evaluations is None or self.evaluations >= _PLENTY:
            return 0.0
        return min(1.0, (_SCARCE / self.evaluations) ** 2)


@dataclass
class Searched:
    """A shape, and what a search has paid to see of it."""

    shape: Shape
    luck: random.Random
    evaluations: int = 0
    regret: float = math.inf  # of the configuration that looks best
    compile_seconds_to_close: float | None = None  # when that was first close to the optimum
    _best: float = math.inf
    _by_binary: dict[str, float] = field(default_factory=dict)

    def evaluate(self, point: Point, compile_seconds: float) -> float | None:
        """`compile_seconds` is what has been spent so far."""
        self.evaluations += 1
        if not (row := self.shape.rows[point]).samples:
            return None
        seen = statistics.median(self.luck.sample(row.samples, min(_DRAWN, len(row.samples))))
        if row.binary:
            seen = self._by_binary.setdefault(row.binary, seen)
        if seen < self._best:
            self._best, self.regret = seen, row.true_time / self.shape.optimum - 1
            if self.regret <= CLOSE and self.compile_seconds_to_close is None:
                self.compile_seconds_to_close = compile_seconds
        return seen


@dataclass(frozen=True)
class Rehearsal:
    shapes: list[Searched]
    compile_seconds: float


def rehearse(shapes: list[Shape], terms: Terms, seed: int) -> Rehearsal:
    """These shapes share what they learn, their binaries and their evaluations."""
    scheduler, family = Scheduler(IN_FLIGHT), Family()
    left = math.inf if terms.evaluations is None else terms.evaluations * len(shapes)
    searched: dict[Claim, Searched] = {}
    luck = random.Random(seed)
    for place, shape in luck.sample(list(enumerate(shapes)), len(shapes)):
        sizes = {name: size for name, size in shape.sizes.items() if type(size) is int}
        member = Member(family, place, sizes, "kernel", terms.reuse_cost)
        search = Search(shape.space, {}, manner=Manner(member, terms.sampler, seed))
        # Regret is a ratio, so a slow shape counts for no more than a quick one.
        scheduler.add(claim := Claim(search, weight=1.0))
        searched[claim] = Searched(shape, random.Random(f"{seed} {shape.sizes}"))
    in_flight: deque[Turn] = deque()
    compiled: set[Point] = set()
    compile_seconds = 0.0
    while True:
        while left and (turn := scheduler.next_turn()):
            in_flight.append(turn)
            left -= 1
        if not in_flight:
            return Rehearsal(list(searched.values()), compile_seconds)
        turn = in_flight.popleft()
        shape = searched[turn.claim].shape
        point = point_of(shape.space.branches[0], turn.variant)
        seconds = shape.rows[point].compile_seconds
        compile_seconds += 0 if point in compiled else seconds
        compiled.add(point)
        seen = searched[turn.claim].evaluate(point, compile_seconds)
        scheduler.end(turn, Screened(seen, seconds))
