"""Searching one branch: a try of each method, then its study, for as long as that may pay."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tunesmith.search.explorer import Explorer, Member
from tunesmith.search.grid import Point, holds
from tunesmith.search.samplers import OURS
from tunesmith.search.study import study_of
from tunesmith.search.surrogate import POWER
from tunesmith.space.space import Branch
from tunesmith.space.variant import CONFIG, LAUNCH, Value

# Gains are shares of the task's time.
FIRST_GAIN = 0.1  # from what is like nothing tried so far
_LEAST_GAIN = 0.001  # expected of one trial
# A kernel's first trials keep their turn. Chosen one by one, they would crowd round the first.
FIRST_BATCH = 8
# A kernel has peaks that no model foresees, so it also waits this many trials for a gain of 1%.
_PATIENCE, _PROGRESS = 44, 0.99
_FOR_REUSE = 0.1  # of a trial, for one that a relative chose
_HALF_BELIEVED = 3  # trials without progress; on a plateau the model expects what never comes
_UNFORESEEN = 7  # trials, after which a quarter of the first gain is still hoped for
_MOST_TRIALS = 500  # a search that long is following noise
_MOST_OF_A_RULE = 64  # each compiles a graph
# A branch is given up once it is further behind than this, or than the second over its trials.
_REACH, _REACH_IN_TRIALS = 0.5, 4.0
_WORTH_COMBINING = 0.97  # of the start's time; a screen cannot show a smaller gain
_FAILURES, _FAILURES_OF_A_KERNEL = 3, 32  # with no success, the rest are taken to fail too


@dataclass(frozen=True)
class Manner:
    """How a task is searched."""

    member: Member = field(default_factory=Member)
    sampler: str = OURS
    seed: int = 0
    tolerance: float = 1.0  # how soon it is content; at 0, never
    first_batch: int = FIRST_BATCH


class Offer(NamedTuple):
    gain: float
    point: Point | None = None  # None where the study is to choose


class BranchSearch:
    def __init__(self, branch: Branch, manner: Manner) -> None:
        self.branch = branch
        luck = np.random.default_rng(manner.seed)
        self.explorer = explorer = Explorer(branch, manner.member, luck)
        self._study = study_of(explorer, branch, manner.sampler, luck)
        self._first_batch = manner.first_batch
        self._tolerance = manner.tolerance
        self._since_progress = 0.0  # trials
        self._reused: set[Point] = set()  # chosen by relatives, for their own sizes
        self._pending: set[Point] = set()
        # One configuration says little of a kernel, so these are searched whatever the first gives.
        self._is_kernel = branch.name in (LAUNCH, CONFIG)
        self._most_trials = _MOST_TRIALS if self._is_kernel else _MOST_OF_A_RULE
        self._results: dict[Point, float | None] = {}
        settings = ((axis, value) for axis, values in branch.axes.items() for value in values)
        self._untried_methods: set[tuple[str, Value]]
        self._untried_methods = {(axis, v) for axis, v in settings if isinstance(v, str | bool)}

    def offer(self, best: float) -> Offer | None:
        """Given the task's best result so far. None until a pending one is told, or for good."""
        explorer, model = self.explorer, self.explorer.model
        if (point := explorer.next_built()) is not None or (point := self._opening()) is not None:
            return Offer(FIRST_GAIN, point)
        if not self.branch.is_ordered:
            return next((Offer(FIRST_GAIN, point) for point in self._combinations()), None)
        if self._tolerance and len(model) - len(self._reused) >= self._most_trials:
            return None
        return self._kernels_offer() if self._is_kernel else self._rules_offer(best)

    def take(self, point: Point | None) -> Point:
        point = self._study.ask() if point is None else point
        self.explorer.take(point)
        self._pending.add(point)
        if self._untried_methods:
            self._untried_methods -= set(zip(self.branch.axes, point, strict=True))
        return point

    def take_built(self) -> Point | None:
        if (point := self.explorer.next_built()) is not None:
            self._reused.add(self.take(point))
        return point

    def tell(self, point: Point, result: float | None, build_seconds: float | None = None) -> None:
        self._results[point] = result
        self._pending.discard(point)
        if result and result < _PROGRESS * self.explorer.model.best:
            self._since_progress = 0
        else:
            self._since_progress += self._in_trials(point)
        self.explorer.observe(point, result, build_seconds)
        self._study.tell(point, result)

    def _opening(self) -> Point | None:
        explorer, model = self.explorer, self.explorer.model
        all_failed = not model.timed and len(self._results) == len(model)
        if all_failed and len(model) < (1 if self._is_kernel else _FAILURES):
            return None if self._is_kernel and explorer.has_relatives else explorer.nearest_start()
        # One method's time says nothing about another's, so each gets a try.
        if self._untried_methods:
            if (point := explorer.nearest_start(self._untried_methods)) is not None:
                return point
            self._untried_methods = set()
        return None

    def _kernels_offer(self) -> Offer | None:
        model = self.explorer.model
        can_run = model.timed or len(model) < _FAILURES_OF_A_KERNEL
        if not (can_run and (choice := self.explorer.choice())):
            return None
        # Few pending trials will gain, and with many builders they can be all that it needs.
        fruitless = self._since_progress + sum(map(self._in_trials, self._pending))
        believed = _believed(choice.gain, fruitless)
        has_settled = fruitless * self._tolerance >= _PATIENCE
        if has_settled and believed < _LEAST_GAIN * self._tolerance:
            return None
        if len(model) < self._first_batch:
            return Offer(FIRST_GAIN)
        chosen = len(model) - len(self._reused)
        return Offer(believed + FIRST_GAIN / (1 + chosen / _UNFORESEEN) ** 2)

    def _rules_offer(self, best: float) -> Offer | None:
        model = self.explorer.model
        if model.best > best * (1 + min(_REACH, _REACH_IN_TRIALS / (model.timed or 1))):
            return None
        choice, least = self.explorer.choice(), _LEAST_GAIN * self._tolerance
        if choice is None or _believed(choice.gain, self._since_progress) < least:
            return None
        return Offer(choice.gain * min(1.0, best / model.best) ** POWER)

    def _in_trials(self, point: Point) -> float:
        return _FOR_REUSE if point in self._reused else 1

    def _combinations(self) -> list[Point]:
        """A leader that has gained, with each other change that did no harm alone."""
        timed = {point: result for point, result in self._results.items() if result}
        ranked, origin = sorted(timed, key=timed.__getitem__), self.branch.origin
        unchanged = timed.get(origin, 1.0)
        if not ranked or timed[ranked[0]] > _WORTH_COMBINING * unchanged:
            return []
        combined: list[tuple[Value, ...]] = []
        for point in ranked:
            changes = {at: value for at, value in enumerate(point) if value != origin[at]}
            if len(changes) == 1 and _WORTH_COMBINING * timed[point] < unchanged:
                combined.append(tuple(changes.get(at, old) for at, old in enumerate(ranked[0])))
        return [p for p in combined if holds(self.branch, p) and not self.explorer.is_taken(p)]


def _believed(gain: float, fruitless_trials: float) -> float:
    return gain / (1 + fruitless_trials / _HALF_BELIEVED)
