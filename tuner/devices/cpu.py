"""The host's cores, through Inductor's C++ back end."""

import functools
import os
import platform
import re
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tunesmith.devices.base import Call, DeviceType, Reading


class Cpu(DeviceType):
    name = "cpu"
    least_gain = 0.03
    heat_size = 3  # builds wait while it runs
    runs_triton = False
    matmul_settings = "mkldnn.matmul"
    switches = ("mkldnn.enabled",)

    def is_available(self) -> bool:
        return True

    def count(self) -> int:
        return 1

    def model(self, index: int | None) -> str:
        return _model()

    def synchronize(self) -> None:
        pass

    def free_bytes(self) -> int:
        import psutil  # not for lookup, which imports this module

        return int(psutil.virtual_memory().available)

    def peak_bytes(self, call: Call) -> int:
        with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
            call()
        assert profile.kineto_results is not None
        changes = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
        changes.sort(key=lambda event: event.start_ns())
        return max(accumulate((int(event.nbytes()) for event in changes), initial=0))

    def random_state(self) -> Tensor:
        return torch.get_rng_state()

    def conditions(self) -> Reading:
        import psutil

        reading: dict[str, Any] = {"threads": torch.get_num_threads()}
        with suppress(OSError, NotImplementedError):
            reading["load"] = round(os.getloadavg()[0], 2)
            if frequency := psutil.cpu_freq():
                reading["cpu_mhz"] = round(frequency.current)
        return reading


TYPE = Cpu()


@functools.cache
def _model() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    name = named[1] if named else platform.machine()
    return f"{name} ({torch.backends.cpu.get_cpu_capability()})"
