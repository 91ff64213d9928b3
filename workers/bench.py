"""The trials of one problem, inside the process that owns the device."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from tunesmith.devices import device_type
from tunesmith.workers.checker import Checker
from tunesmith.workers.protocol import Baseline, Candidate, Outcome, Problem
from tunesmith.workers.track import Track

_MOST_RECHECKS, _RECHECK_SECONDS = 32, 0.1  # of a finalist: a race shows only now and then


class Bench:
    """One problem, with its inputs and right answers made once."""

    def __init__(self, problem: Problem, artifact: bytes, *, is_cramped: bool = False) -> None:
        problem.activate()
        self.device = problem.device
        self._problem = problem
        self._least_gain = device_type(problem.device).least_gain
        self._stock = problem.baseline.key
        stock = problem.baseline.load(artifact)
        self._programs = {self._stock: stock}
        self._checker = Checker(problem, stock.checked, is_cramped=is_cramped)
        self._track = Track(problem, stock, is_cramped=is_cramped)

    @property
    def checking_seconds(self) -> float:
        return self._checker.seconds

    def baseline(self) -> Baseline:
        self._problem.activate()
        with self._track.final([]) as race:
            race.run_to(3)
        return Baseline(race.median(0), self._checker.stock_fault)

    def load(self, candidates: Sequence[tuple[Candidate, bytes]]) -> None:
        self._problem.activate()
        for candidate, artifact in candidates:
            if candidate.key not in self._programs:
                self._programs[candidate.key] = candidate.load(artifact)

    def keep_only(self, keys: Collection[str]) -> None:
        """Unload all other programs but the baseline."""
        self._programs = {k: p for k, p in self._programs.items() if k in keys or k == self._stock}

    def examine(self, function: Callable[..., Any], candidate: Candidate, artifact: bytes) -> Any:
        return function(self._problem, candidate, artifact)

    def check_special(self, key: str) -> Outcome:
        self._problem.activate()
        return self._check_special(key) or Outcome("ok")

    def screen(self, key: str, *, special: bool = False) -> Outcome:
        self._problem.activate()
        if rejection := self._check(key) or (special and self._check_special(key)):
            return rejection
        return self._track.screen(self._programs[key])

    def endure(self, key: str) -> Outcome:
        """A heat of one."""
        return self.heat(key)[key]

    def heat(self, *keys: str) -> dict[str, Outcome]:
        self._problem.activate()
        outcomes = {key: rejection for key in keys if (rejection := self._check(key))}
        if right := [key for key in keys if key not in outcomes]:
            programs = [self._programs[key] for key in right]
            with self._track.final(programs) as race:
                leader = race.heat(range(len(right)), self._least_gain)
                for lane, key in enumerate(right):
                    measured = self._track.outcome(race, lane, programs[lane])
                    outcomes[key] = replace(measured, seconds=race.against(lane, leader))
        return outcomes

    def duel(self, key: str, incumbent: str, *, must_beat_stock: bool = True) -> Outcome:
        """Is `key` right, and faster than the incumbent and a right baseline?"""
        self._problem.activate()
        challenger, fault = self._programs[key], self._checker.stock_fault
        if rejection := self._check(key):
            return rejection
        if self._track.breaks_graphs(challenger):
            return Outcome("failed", "it waits for the GPU, which would break a CUDA graph")
        others = [] if incumbent == self._stock else [self._programs[incumbent]]
        rivals = range(1, len(others) + 2) if must_beat_stock and not fault else [1]
        with self._track.final([challenger, *others]) as race:
            won = race.beats(0, rivals, self._least_gain)
            lost = not won and race.beats(1, [0], self._least_gain)
            measured = self._track.outcome(race, 0, challenger)
        may_be_used = won or fault or race.median(0) < race.median(-1)
        if may_be_used and (rejection := self._check_special(key)):
            return rejection
        return self._recheck(key) or replace(
            measured,
            beats_incumbent=won,
            loses_to_incumbent=lost,
            saving=race.median(1) - race.median(0),
        )

    def _check(self, key: str) -> Outcome | None:
        objection = self._checker.objection(self._programs[key].checked)
        return Outcome("wrong", objection) if objection else None

    def _recheck(self, key: str) -> Outcome | None:
        end = time.monotonic() + _RECHECK_SECONDS
        for _ in range(_MOST_RECHECKS):
            if (rejection := self._check(key)) or time.monotonic() > end:
                return rejection
        return None

    def _check_special(self, key: str) -> Outcome | None:
        objection = self._checker.special_objection(self._programs[key].checked)
        return Outcome("wrong", objection) if objection else None
