"""What a type of device, and a timer of its own, must provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, Protocol

import torch
from torch import Tensor

from tunesmith.devices import Timing

Call = Callable[[], object]
Reading = Mapping[str, Any]


class Timer(Protocol):
    """Times single calls by a device's own clock."""

    @property
    def method(self) -> Mapping[str, str]:
        """Its "method" and "cache", which are stored with each time."""

    @property
    def floor(self) -> float:
        """The seconds that it reads for no work at all, and leaves out of each time."""

    def measurer(self, call: Call, restore: Call | None, launching: float) -> Callable[[], float]:
        """Each use runs `restore`, untimed, and times a call, which holds the host `launching`."""

    def times_the_host(self, call: Call) -> bool:
        """Does it wait for the device, so that its launches cannot be left out?"""

    def misses_work(self, call: Call) -> bool:
        """Does it leave the device work that this timer would not count?"""


class DeviceType(ABC):
    """Its methods are about the process's current device. Its module must not open one."""

    name: str
    least_gain: float  # two builds of one program differ by this, from where code and data land
    heat_size: int  # how many of a task's leaders are timed together
    runs_triton: bool
    # Under torch.backends: where `fp32_precision` of products is set, and the switches that
    # change which library kernels stock calls, or how those round.
    matmul_settings: str
    switches: tuple[str, ...]
    visibility_variable = ""  # by which Ray shows a process its accelerators
    timers: Mapping[Timing, Timer] = MappingProxyType({})  # the wall clock serves other timings

    @abstractmethod
    def is_available(self) -> bool: ...

    @abstractmethod
    def count(self) -> int:
        """Without opening one, after which no fork of this process could."""

    @abstractmethod
    def model(self, index: int | None) -> str: ...

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all queued work. Raises RuntimeError if a fault has spoiled this process."""

    @abstractmethod
    def free_bytes(self) -> int:
        """Including what torch has cached."""

    @abstractmethod
    def peak_bytes(self, call: Call) -> int:
        """The most that `call` holds at once, beyond what was allocated before it."""

    @abstractmethod
    def random_state(self) -> Tensor: ...

    @abstractmethod
    def conditions(self) -> Reading:
        """Its clocks and what holds them back, as JSON. That may be nothing."""

    def try_out(self) -> None:
        """Raises if it cannot do the simplest work."""
        if torch.ones(1000, dtype=torch.int32, device=self.name).sum().item() != 1000:
            raise RuntimeError("it gets a sum of ones wrong")

    def was_disturbed(self, before: Reading, after: Reading) -> bool:
        """Should what was timed between these readings be timed again?"""
        return False

    def convolution_tf32(self) -> bool:
        return False

    def set_convolution_tf32(self, is_allowed: bool) -> None:
        return

    def wake(self) -> None:
        """Bring it up to speed, if it slows down while idle."""
        return

    def release_memory(self) -> None:
        """Leave what torch has cached to other processes."""
        return
