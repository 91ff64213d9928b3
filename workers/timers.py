"""One sample of a program's time."""

import math
import time
from collections.abc import Callable

import torch

from tunesmith.workers.protocol import Timing

Call = Callable[[], object]

_SAMPLE_SECONDS = 2e-3  # long enough to hide the clock's grain and a stray interrupt
_MOST_DEVICE_REPEATS = 4  # each pays for a flush and a delay, so few are worth it
_CYCLES_PER_SECOND = 3e9  # above any GPU's clock, so that a delay is never too short
_LEAST_DELAY_SECONDS = 200e-6  # covers recording the events around the call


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


def time_once(call: Call, device: str) -> float:
    """A rough figure, launch overhead included."""
    synchronize(device)
    return _wall_seconds(call, 1, device)


def sampler(call: Call, device: str, timing: Timing) -> Callable[[], float]:
    """Warm `call` up, and return a function that measures its seconds per call."""
    call()
    synchronize(device)
    started = time.perf_counter()
    call()
    launching = time.perf_counter() - started
    synchronize(device)
    repeats = math.ceil(_SAMPLE_SECONDS / (time.perf_counter() - started))
    if device == "cuda" and timing == "device":
        return _device_sampler(call, min(repeats, _MOST_DEVICE_REPEATS), launching)
    return lambda: _wall_seconds(call, repeats, device)


def _wall_seconds(call: Call, repeats: int, device: str) -> float:
    started = time.perf_counter()
    for _ in range(repeats):
        call()
    synchronize(device)
    return (time.perf_counter() - started) / repeats


def _device_sampler(call: Call, repeats: int, launching: float) -> Callable[[], float]:
    """Time between events, with a cold L2. The GPU idles first, until the launches are queued."""
    cache_bytes = torch.cuda.get_device_properties().L2_cache_size
    flush = torch.empty(2 * cache_bytes, dtype=torch.int8, device="cuda")
    delay = int((2 * launching + _LEAST_DELAY_SECONDS) * _CYCLES_PER_SECOND)

    def sample() -> float:
        spans = []
        for _ in range(repeats):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            torch.cuda._sleep(delay)
            flush.zero_()
            start.record()
            call()
            end.record()
            spans.append((start, end))
        torch.cuda.synchronize()
        return float(sum(start.elapsed_time(end) for start, end in spans)) / repeats / 1e3

    return sample
