"""Timing on a GPU between two events, with a cold L2 and without the host's time."""

import functools
import math
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch

from tunesmith.devices.base import Call

_CYCLES_PER_SECOND = 2e9  # about the fastest GPU's clock; a delay that is too short is noticed
_LEAST_DELAY_SECONDS = 50e-6  # covers recording the events around the call
_TRIES, _LONGER = 3, 4.0  # for a span whose launches came late, each with a longer delay
_IDLE_SECONDS, _WARMING_SECONDS = 2.0, 0.05  # an idle GPU lowers its clocks
_FLOOR_SPANS = 15
_LEAST_SHARE = 0.05  # of a span that is left when the floor is taken off, so that it is positive
_IDLE_WAIT_SECONDS, _IDLE_TRIES = 30e-6, 5  # waiting for an idle GPU takes less, unless disturbed


class EventTimer:
    @property
    def method(self) -> Mapping[str, str]:
        return {"method": "cuda events", "cache": "flushed"}

    @property
    def floor(self) -> float:
        return stopwatch().floor

    def measurer(self, call: Call, restore: Call | None, launching: float) -> Callable[[], float]:
        return QueuedCall(stopwatch(), call, restore, launching).seconds

    def times_the_host(self, call: Call) -> bool:
        """Such a call cannot be recorded in a CUDA graph either."""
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

    def misses_work(self, call: Call) -> bool:
        """Is the GPU still busy once the current stream is done?"""

        def waited() -> float:
            call()
            torch.cuda.current_stream().synchronize()
            started = time.perf_counter()
            torch.cuda.synchronize()
            return time.perf_counter() - started

        return all(waited() > _IDLE_WAIT_SECONDS for _ in range(_IDLE_TRIES))


class Stopwatch:
    """A process's events, and its buffer for flushing the cache."""

    def __init__(self) -> None:
        cuda: Any = torch.cuda
        cache_bytes = cuda.get_device_properties(cuda.current_device()).L2_cache_size
        self._flush = torch.empty(2 * cache_bytes, dtype=torch.int8, device="cuda")
        self._start, self._end = (cuda.Event(enable_timing=True) for _ in range(2))
        self._last_used = -math.inf

    def span(self, call: Call, delay: float) -> tuple[float, bool]:
        """Its seconds, and whether all was queued while the GPU still idled, for `delay`."""
        torch.cuda._sleep(int(delay * _CYCLES_PER_SECOND))
        self._flush.zero_()
        self._start.record()
        call()
        self._end.record()
        in_time = not self._start.query()
        self._end.synchronize()
        self._last_used = time.monotonic()
        return self._start.elapsed_time(self._end) / 1e3, in_time

    def warm_up(self) -> None:
        if time.monotonic() - self._last_used > _IDLE_SECONDS:
            self.span(self._flush.zero_, 0)  # the first also loads these kernels
            end = time.monotonic() + _WARMING_SECONDS
            while time.monotonic() < end:
                self.span(self._flush.zero_, 0)

    @functools.cached_property
    def floor(self) -> float:
        """What two events read with nothing between them."""
        spans = (
            self.span(lambda: None, _LONGER * _LEAST_DELAY_SECONDS) for _ in range(_FLOOR_SPANS)
        )
        return statistics.median(seconds for seconds, _ in spans)


@functools.cache
def stopwatch() -> Stopwatch:
    return Stopwatch()


class QueuedCall:
    """`launching` is about how long the host takes over one call."""

    def __init__(
        self, watch: Stopwatch, call: Call, restore: Call | None, launching: float
    ) -> None:
        self._watch = watch
        self._call = call
        self._restore = restore
        self._delay = 1.5 * launching + _LEAST_DELAY_SECONDS
        self._can_be_queued: bool | None = None

    def seconds(self) -> float:
        floor, spans = self._watch.floor, []
        for attempt in range(1 if self._can_be_queued is False else _TRIES):
            if self._restore:
                self._restore()
            span, in_time = self._watch.span(self._call, self._delay * _LONGER**attempt)
            spans.append(span)
            if in_time:
                self._can_be_queued = True
                break
        else:
            # If never in time, it waits for the GPU or has more launches than a queue holds.
            self._can_be_queued = bool(self._can_be_queued)
            span = min(spans)
        return max(span - floor, _LEAST_SHARE * span, 1e-9)
