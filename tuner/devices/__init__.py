"""What tunesmith knows of each type of device. A type's module is imported at its first use."""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from tunesmith.devices.base import DeviceType

# As torch names them. Each has a module of that name here, whose `TYPE` is its `DeviceType`.
HOST = "cpu"
ACCELERATORS = ("cuda",)
DEVICES = (HOST, *ACCELERATORS)

# "device" leaves launch overhead out, as a CUDA graph does. On a CPU the two are the same.
Timing = Literal["device", "wall"]


@cache
def device_type(device: str) -> "DeviceType":
    found: DeviceType = import_module(f"{__name__}.{device}").TYPE
    return found


def is_accelerator(device: str) -> bool:
    """It has its own memory and queue of work, and Ray counts it as a GPU."""
    return device in ACCELERATORS


def default_device() -> str:
    return next((each for each in ACCELERATORS if device_type(each).is_available()), HOST)
