"""One sample of a program's time."""

import math
import statistics
import time
from collections.abc import Callable

import torch

from tunesmith.workers import events
from tunesmith.workers.protocol import Timing

Call = Callable[[], object]

_SAMPLE_SECONDS = 2e-3  # long enough to hide the clock's grain and a stray interrupt
_LAZY_SECONDS = 1e-3  # a first call that holds the host for less has compiled or loaded nothing
_MOST_REPEATS = 16  # of calls that are timed one by one, as each pays for a flush or a restore
_IDLE_WAIT_SECONDS, _IDLE_TRIES = 30e-6, 5  # waiting for an idle GPU takes less, unless disturbed


def synchronize(device: str) -> None:
    if device == "cuda":
        torch.cuda.synchronize()


def waits_for_gpu(call: Call) -> bool:
    """If so it cannot be recorded in a CUDA graph, and events would time the host too."""
    torch.cuda.set_sync_debug_mode("error")
    try:
        call()
    except RuntimeError as error:
        if "synchroniz" not in str(error):
            raise
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False


def outlasts_stream(call: Call) -> bool:
    """Is the GPU still busy once the current stream is done? Events would miss that work."""

    def waited() -> float:
        call()
        torch.cuda.current_stream().synchronize()
        started = time.perf_counter()
        torch.cuda.synchronize()
        return time.perf_counter() - started

    return all(waited() > _IDLE_WAIT_SECONDS for _ in range(_IDLE_TRIES))


def method(device: str, timing: Timing) -> dict[str, str]:
    if (device, timing) == ("cuda", "device"):
        return {"method": "cuda events", "cache": "flushed"}
    return {"method": "wall clock", "cache": "warm"}


def time_once(call: Call, device: str) -> float:
    """A rough figure, launch overhead included."""
    synchronize(device)
    return _wall_seconds(call, 1, device)


def sampler(
    call: Call,
    device: str,
    timing: Timing,
    *,
    restore: Call | None = None,
    is_brief: bool = False,
) -> Callable[[], float]:
    """Warm `call` up, and return a function that measures its seconds per call.

    `restore` runs before each call, untimed. A brief sample on a GPU is of a single call.
    """
    if device == "cuda":
        events.stopwatch().warm_up()
    for _ in range(2):
        if restore:
            restore()
        synchronize(device)
        started = time.perf_counter()
        call()
        launching = time.perf_counter() - started
        if is_brief and launching < _LAZY_SECONDS:
            break
    synchronize(device)
    repeats = math.ceil(_SAMPLE_SECONDS / (time.perf_counter() - started))
    if (device, timing) == ("cuda", "device"):
        timer = events.Timer(events.stopwatch(), call, restore, launching)
        return _mean_of(timer.seconds, 1 if is_brief else min(repeats, _MOST_REPEATS))
    if restore is None:
        return lambda: _wall_seconds(call, repeats, device)

    def restored_call() -> float:
        restore()
        return time_once(call, device)

    return _mean_of(restored_call, min(repeats, _MOST_REPEATS))


def _mean_of(measure: Callable[[], float], repeats: int) -> Callable[[], float]:
    """Of the middle half: a mean is finer than the clock's grain, but follows every stall."""
    middle = slice(repeats // 4, repeats - repeats // 4)
    return lambda: statistics.fmean(sorted(measure() for _ in range(repeats))[middle])


def _wall_seconds(call: Call, repeats: int, device: str) -> float:
    started = time.perf_counter()
    for _ in range(repeats):
        call()
    synchronize(device)
    return (time.perf_counter() - started) / repeats
