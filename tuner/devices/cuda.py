"""NVIDIA's GPUs, through Triton."""

import functools
from contextlib import suppress
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor

from tunesmith.devices.base import Call, DeviceType, Reading
from tunesmith.devices.cuda_events import EventTimer, stopwatch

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


class Cuda(DeviceType):
    name = "cuda"
    least_gain = 0.01
    heat_size = 8
    runs_triton = True
    matmul_settings = "cuda.matmul"
    switches = (
        "cudnn.enabled",
        "cudnn.benchmark",
        "cudnn.deterministic",
        "cuda.matmul.allow_fp16_reduced_precision_reduction",
        "cuda.matmul.allow_bf16_reduced_precision_reduction",
    )
    visibility_variable = "CUDA_VISIBLE_DEVICES"
    timers = MappingProxyType({"device": EventTimer()})

    def is_available(self) -> bool:
        return torch.cuda.is_available()

    def count(self) -> int:
        return torch.cuda.device_count()

    def model(self, index: int | None) -> str:
        return torch.cuda.get_device_name(index)

    def synchronize(self) -> None:
        torch.cuda.synchronize()

    def free_bytes(self) -> int:
        cached = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        return torch.cuda.mem_get_info()[0] + cached

    def peak_bytes(self, call: Call) -> int:
        """As requested: the blocks that are handed out depend on what the allocator has cached."""
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_stats()["requested_bytes.all.current"]
        call()
        return int(torch.cuda.memory_stats()["requested_bytes.all.peak"] - before)

    def random_state(self) -> Tensor:
        return torch.cuda.get_rng_state()

    def conditions(self) -> Reading:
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

    def was_disturbed(self, before: Reading, after: Reading) -> bool:
        """Any large GPU meets its power cap under load, so that is no disturbance."""
        if throttles := {*before.get("throttled", ()), *after.get("throttled", ())}:
            return throttles != {_POWER_CAP}
        slow, fast = sorted(reading.get("sm_mhz", 0) for reading in (before, after))
        return bool(0 < _CLOCK_SHIFT * slow < fast)

    def convolution_tf32(self) -> bool:
        cudnn: Any = torch.backends.cudnn
        return bool(cudnn.conv.fp32_precision == "tf32")

    def set_convolution_tf32(self, is_allowed: bool) -> None:
        torch.backends.cudnn.allow_tf32 = is_allowed

    def wake(self) -> None:
        stopwatch().warm_up()

    def release_memory(self) -> None:
        torch.cuda.empty_cache()


TYPE = Cuda()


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
