"""Checking and timing, inside the process that owns the device."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from tunesmith.workers import memory, timers
from tunesmith.workers.compare import CoarseJudge, Judge
from tunesmith.workers.protocol import Baseline, Candidate, Outcome, Problem, SpecialCase
from tunesmith.workers.race import LEAST_GAIN, Race

# Checks use other values than timing does, so what timing leaves in memory is never right.
_TIMING_SEED, _CHECK_SEED = 0, 1


class Bench:
    """One problem, with its inputs and right answers made once."""

    def __init__(self, problem: Problem, artifact: bytes) -> None:
        problem.activate()
        self._problem = problem
        self._stock = problem.baseline.key
        self._programs = {self._stock: problem.baseline.load(artifact)}
        self._inputs = problem.inputs(_TIMING_SEED, timed=True)
        outputs = self._run_for_check(self._stock)
        self._judge = Judge(
            outputs,
            lambda exact: problem.reference(self._inputs_for_check(), exact=exact),
            problem.epsilon,
        )
        memory.poison(outputs)
        self._special_judges: dict[str, CoarseJudge | None] = {}
        self._peaks: dict[str, int] = {}

    def baseline(self) -> Baseline:
        race = self._race([self._stock])
        race.run_to(3)
        return Baseline(race.median(0), self._judge.stock_fault)

    def load(self, candidates: Sequence[tuple[Candidate, bytes]]) -> None:
        """Make these, and the baseline, the only loaded programs."""
        self._problem.activate()
        wanted = {self._stock, *(candidate.key for candidate, _ in candidates)}
        self._programs = {key: self._programs[key] for key in wanted & self._programs.keys()}
        for candidate, artifact in candidates:
            if candidate.key not in self._programs:
                self._programs[candidate.key] = candidate.load(artifact)

    def screen(self, key: str, *, special: bool = False) -> Outcome:
        if rejection := self._check(key) or (special and self._check_special(key)):
            return rejection
        race = self._race([key, self._stock])
        race.screen(0, 1)
        return self._measured(key, race)

    def duel(self, key: str, incumbent: str, *, must_beat_stock: bool = True) -> Outcome:
        """Is `key` right, and faster than the incumbent and a right baseline?"""
        if rejection := self._check(key) or self._check_recordable(key):
            return rejection
        lanes = [key, *dict.fromkeys([incumbent, self._stock])]
        rivals = range(1, len(lanes)) if must_beat_stock and not self._judge.stock_fault else [1]
        race = self._race(lanes)
        least_gain = LEAST_GAIN[self._problem.device]
        won = race.beats(0, rivals, least_gain)
        may_be_used = won or self._judge.stock_fault or race.median(0) < race.median(-1)
        if may_be_used and (rejection := self._check_special(key)):
            return rejection
        # Once more, now that it has run many times: a race shows only now and then.
        return self._check(key) or replace(
            self._measured(key, race),
            beats_incumbent=won,
            loses_to_incumbent=not won and race.beats(1, [0], least_gain),
            saving=race.median(1) - race.median(0),
        )

    def _inputs_for_check(self, case: SpecialCase | None = None) -> list[Tensor]:
        inputs = self._problem.inputs(_CHECK_SEED)
        if case:
            case.alter(inputs)
        return inputs

    def _run_for_check(self, key: str, case: SpecialCase | None = None) -> Sequence[Tensor]:
        self._problem.activate()
        outputs = self._programs[key].checked(self._inputs_for_check(case))
        timers.synchronize(self._problem.device)
        return outputs

    def _check(self, key: str) -> Outcome | None:
        objection = self._objection(key, self._judge)
        return Outcome("wrong", objection) if objection else None

    def _check_recordable(self, key: str) -> Outcome | None:
        if (self._problem.device, self._problem.timing) != ("cuda", "device"):
            return None
        if timers.waits_for_gpu(self._call(key)) and not timers.waits_for_gpu(
            self._call(self._stock)
        ):
            return Outcome("failed", "it waits for the GPU, which would break a CUDA graph")
        return None

    def _check_special(self, key: str) -> Outcome | None:
        for case in self._problem.special_cases:
            if case.name not in self._special_judges:
                self._special_judges[case.name] = self._judge_of(case)
            judge = self._special_judges[case.name]
            if judge and (objection := self._objection(key, judge, case)):
                return Outcome("wrong", f"with {case.name} in its inputs, {objection}")
        return None

    def _objection(self, key: str, judge: Judge, case: SpecialCase | None = None) -> str | None:
        outputs = self._run_for_check(key, case)
        objection = judge.objection(outputs)
        memory.poison(outputs)
        return objection

    def _judge_of(self, case: SpecialCase) -> CoarseJudge | None:
        problem = self._problem
        try:
            exact = problem.reference(self._inputs_for_check(case), exact=True)
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:
            return None  # the operator refuses such values, as a Cholesky factor does
        outputs = self._run_for_check(self._stock, case)
        judge = CoarseJudge(outputs, exact, problem.epsilon, has_infinities=case.has_infinities)
        memory.poison(outputs)
        return judge

    def _call(self, key: str) -> Callable[[], object]:
        return partial(self._programs[key].timed, self._inputs)

    def _race(self, keys: Sequence[str]) -> Race:
        problem = self._problem
        problem.activate()
        return Race([timers.sampler(self._call(k), problem.device, problem.timing) for k in keys])

    def _peak_bytes(self, key: str) -> int:
        if key not in self._peaks:
            held = sum(tensor.untyped_storage().nbytes() for tensor in self._inputs)
            self._peaks[key] = held + memory.peak_bytes(self._call(key), self._problem.device)
        return self._peaks[key]

    def _measured(self, key: str, race: Race) -> Outcome:
        return Outcome(
            "ok",
            seconds=race.median(0),
            baseline_seconds=race.median(-1),
            spread=race.spread(0),
            peak_bytes=self._peak_bytes(key),
            baseline_peak_bytes=self._peak_bytes(self._stock),
        )


# The benches of this process. The pool reaches them through the three functions below.
_benches: dict[int, Bench] = {}


def open_bench(number: int, problem: Problem, artifact: bytes) -> None:
    _benches[number] = Bench(problem, artifact)


def use_bench(number: int, method: Callable[..., object], *args: object) -> object:
    return method(_benches[number], *args)


def close_bench(number: int) -> None:
    _benches.pop(number, None)
