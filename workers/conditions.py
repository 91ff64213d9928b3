"""The state of a device while it is timed: its clocks, and what holds them back."""

import functools
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import psutil
import torch

Reading = Mapping[str, Any]

_POWER_CAP = "power cap"
# NVML's reasons, by their bits. The others say that it is idle, or that clocks were set by hand.
_THROTTLES = {
    0x04: _POWER_CAP,
    0x08: "hardware slowdown",
    0x20: "thermal",
    0x40: "hardware thermal",
    0x80: "power brake",
}
_CLOCK_SHIFT = 1.1  # a GPU's boost moves by less on its own
_FRESH_SECONDS = 0.25  # a reading can take a millisecond, which is much of a screen

_latest: dict[str, tuple[float, Reading]] = {}


def read(device: str) -> Reading:
    """As much as can be known, which may be nothing."""
    reading = _of_gpu() if device == "cuda" else _of_cpu()
    _latest[device] = time.monotonic(), reading
    return reading


def recent(device: str) -> Reading:
    when, reading = _latest.get(device, (None, {}))
    return reading if when and time.monotonic() - when < _FRESH_SECONDS else read(device)


class Watch:
    def __init__(self, device: str) -> None:
        self._read = read if device == "cuda" else recent  # a CPU's says nothing of disturbance
        self._device = device
        self._before = self._read(device)

    def was_disturbed(self) -> bool:
        """Since it was last asked. Any large GPU meets its power cap under load, so that is not."""
        before, after = self._before, self._read(self._device)
        self._before = after
        if throttles := {*before.get("throttled", ()), *after.get("throttled", ())}:
            return throttles != {_POWER_CAP}
        slow, fast = sorted(reading.get("sm_mhz", 0) for reading in (before, after))
        return bool(0 < _CLOCK_SHIFT * slow < fast)


def _of_cpu() -> Reading:
    reading: dict[str, Any] = {"threads": torch.get_num_threads()}
    with suppress(OSError, NotImplementedError):
        reading["load"] = round(os.getloadavg()[0], 2)
        if frequency := psutil.cpu_freq():
            reading["cpu_mhz"] = round(frequency.current)
    return reading


def _of_gpu() -> Reading:
    if (opened := _nvml()) is None:
        return {}
    nvml, handle = opened
    reading: dict[str, Any] = {}
    with suppress(nvml.NVMLError):
        reading["sm_mhz"] = nvml.nvmlDeviceGetClockInfo(handle, nvml.NVML_CLOCK_SM)
        reading["memory_mhz"] = nvml.nvmlDeviceGetClockInfo(handle, nvml.NVML_CLOCK_MEM)
    with suppress(nvml.NVMLError):
        bits = nvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
        reading["throttled"] = [name for bit, name in _THROTTLES.items() if bits & bit]
    return reading


@functools.cache
def _nvml() -> tuple[Any, Any] | None:
    """By UUID, since NVML numbers all of a machine's GPUs and CUDA only the visible ones."""
    try:
        import pynvml

        pynvml.nvmlInit()
        uuid = torch.cuda.get_device_properties(torch.cuda.current_device()).uuid
        return pynvml, pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
    except Exception:  # no library, no permission, or a slice of a GPU
        return None
