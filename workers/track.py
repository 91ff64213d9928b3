"""Timing programs beside one problem's baseline, on the same inputs."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial

from tunesmith.devices import device_type
from tunesmith.devices.base import Call
from tunesmith.workers import conditions, memory, timers
from tunesmith.workers.inputs import SavedInputs
from tunesmith.workers.protocol import Outcome, Problem, Programs
from tunesmith.workers.race import SCREEN_ROUNDS, Race, Sampler

_SEED = 0
_SHARED_SECONDS = 0.25  # for which a sample of the baseline serves later screens too


class Track:
    """If cramped, its inputs are on the device only while something is timed."""

    def __init__(self, problem: Problem, stock: Programs, *, is_cramped: bool) -> None:
        self._problem = problem
        self._stock = stock
        self._inputs = problem.inputs(_SEED, timed=True)
        self._held_bytes = sum(tensor.untyped_storage().nbytes() for tensor in self._inputs)
        self._away = SavedInputs(self._inputs, problem.device, on_host=True) if is_cramped else None
        if self._away:
            self._away.vacate()
        self._recent: deque[tuple[float, float]] = deque(maxlen=SCREEN_ROUNDS - 1)  # when, seconds

    def screen(self, programs: Programs) -> Outcome:
        with self._present():
            own = self._sampler(programs, is_brief=True)
            race = Race([own, self._sharing_stock()])
            race.screen(0, 1)
            # Lone kernels write to their arguments. For them a screen spares this measurement.
            return self.outcome(race, 0, programs if self._stock_peak else None)

    @contextmanager
    def final(self, programs: Sequence[Programs], *, is_brief: bool = False) -> Iterator[Race]:
        """A race on fresh samples, with the baseline in the last lane."""
        with self._present():
            samplers = [self._sampler(each, is_brief=is_brief) for each in (*programs, self._stock)]
            yield Race(samplers, conditions.Watch(self._problem.device).was_disturbed)

    def outcome(self, race: Race, lane: int, programs: Programs | None) -> Outcome:
        """With the peak memory of `programs`, if given."""
        device, timing = self._problem.device, self._problem.timing
        repeated = {"repeated_rounds": race.repeated} if race.repeated else {}
        return Outcome(
            "ok",
            seconds=race.median(lane),
            baseline_seconds=race.median(-1),
            spread=race.spread(lane),
            peak_bytes=self._held_bytes + self._peak(programs) if programs else None,
            baseline_peak_bytes=self._held_bytes + self._stock_peak if programs else None,
            samples=tuple(race.samples[lane]),
            conditions={**timers.method(device, timing), **conditions.recent(device), **repeated},
        )

    def breaks_graphs(self, programs: Programs) -> bool:
        """Does it wait for the GPU, where the baseline could be recorded in a CUDA graph?"""
        if not (timer := device_type(self._problem.device).timers.get(self._problem.timing)):
            return False
        with self._present():
            waits = (timer.times_the_host(self._call(each)) for each in (programs, self._stock))
            return next(waits) and not next(waits)

    @contextmanager
    def _present(self) -> Iterator[None]:
        if self._away:
            self._away.restored()
        try:
            yield
        finally:
            if self._away:
                self._away.vacate()

    def _sharing_stock(self) -> Sampler:
        """Hands out the baseline's latest samples, and then takes new ones."""
        oldest = time.monotonic() - _SHARED_SECONDS
        unused = [seconds for when, seconds in self._recent if when > oldest]

        def sample() -> float:
            if unused:
                return unused.pop()
            seconds = self._brief_stock()
            self._recent.append((time.monotonic(), seconds))
            return seconds

        return sample

    @cached_property
    def _brief_stock(self) -> Sampler:
        return self._sampler(self._stock, is_brief=True)

    @cached_property
    def _stock_peak(self) -> int:
        return self._peak(self._stock)

    def _peak(self, programs: Programs) -> int:
        return memory.peak_bytes(self._call(programs), self._problem.device)

    def _call(self, programs: Programs) -> Call:
        """Restores the inputs now, for one call."""
        if programs.restore:
            programs.restore(self._inputs)
        return partial(programs.timed, self._inputs)

    def _sampler(self, programs: Programs, *, is_brief: bool = False) -> Sampler:
        return timers.sampler(
            partial(programs.timed, self._inputs),
            self._problem.device,
            self._problem.timing,
            restore=programs.restore and partial(programs.restore, self._inputs),
            is_brief=is_brief,
        )
