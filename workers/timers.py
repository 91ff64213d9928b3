"""One sample of a program's time, by its device's own timer or else by the wall clock."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping

from tunesmith.devices import Timing, device_type
from tunesmith.devices.base import Call

_SAMPLE_SECONDS = 2e-3  # long enough to hide the clock's grain and a stray interrupt
_LAZY_SECONDS = 1e-3  # a first call that holds the host for less has compiled or loaded nothing
_MOST_REPEATS = 16  # of calls that are timed one by one, as each pays for a flush or a restore
_MOST_TAKES, _SETTLED = 6, 0.9


def method(device: str, timing: Timing) -> Mapping[str, str]:
    timer = device_type(device).timers.get(timing)
    return timer.method if timer else {"method": "wall clock", "cache": "warm"}


def time_once(call: Call, device: str) -> float:
    """A rough figure, launch overhead included."""
    synchronize = device_type(device).synchronize
    synchronize()
    return _wall_seconds(call, 1, synchronize)


def takes(least_total: Callable[[], float]) -> Iterator[None]:
    """Whole runs, until the sum of their parts' least times no longer falls.

    A stall lasts for many calls, so each part's takes must lie apart. It would else decide
    what is too small to tune.
    """
    before = math.inf
    for _ in range(_MOST_TAKES):
        yield
        if (now := least_total()) >= _SETTLED * before:
            return
        before = now


def sampler(
    call: Call,
    device: str,
    timing: Timing,
    *,
    restore: Call | None = None,
    is_brief: bool = False,
) -> Callable[[], float]:
    """Warm `call` up, and return a function that measures its seconds per call.

    `restore` runs before each call, untimed. A device's own timer takes a brief sample of one call.
    """
    kind = device_type(device)
    kind.wake()
    for _ in range(2):
        if restore:
            restore()
        kind.synchronize()
        started = time.perf_counter()
        call()
        launching = time.perf_counter() - started
        if is_brief and launching < _LAZY_SECONDS:
            break
    kind.synchronize()
    repeats = math.ceil(_SAMPLE_SECONDS / (time.perf_counter() - started))
    if timer := kind.timers.get(timing):
        measure = timer.measurer(call, restore, launching)
        return _mean_of(measure, 1 if is_brief else min(repeats, _MOST_REPEATS))
    if restore is None:
        return lambda: _wall_seconds(call, repeats, kind.synchronize)

    def restored_call() -> float:
        restore()
        return time_once(call, device)

    return _mean_of(restored_call, min(repeats, _MOST_REPEATS))


def _mean_of(measure: Callable[[], float], repeats: int) -> Callable[[], float]:
    """Of the middle half: a mean is finer than the clock's grain, but follows every stall."""
    middle = slice(repeats // 4, repeats - repeats // 4)
    return lambda: statistics.fmean(sorted(measure() for _ in range(repeats))[middle])


def _wall_seconds(call: Call, repeats: int, synchronize: Call) -> float:
    started = time.perf_counter()
    for _ in range(repeats):
        call()
    synchronize()
    return (time.perf_counter() - started) / repeats
