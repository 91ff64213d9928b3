"""Reading a device's conditions while it is timed, no more often than is useful."""

import time

from tunesmith.devices import device_type, is_accelerator
from tunesmith.devices.base import Reading

_FRESH_SECONDS = 0.25  # a reading can take a millisecond, which is much of a screen

_latest: dict[str, tuple[float, Reading]] = {}


def read(device: str) -> Reading:
    reading = device_type(device).conditions()
    _latest[device] = time.monotonic(), reading
    return reading


def recent(device: str) -> Reading:
    when, reading = _latest.get(device, (None, {}))
    return reading if when and time.monotonic() - when < _FRESH_SECONDS else read(device)


class Watch:
    def __init__(self, device: str) -> None:
        # A CPU's says nothing of disturbance.
        self._read = read if is_accelerator(device) else recent
        self._device = device
        self._before = self._read(device)

    def was_disturbed(self) -> bool:
        """Since it was last asked."""
        before, self._before = self._before, self._read(self._device)
        return device_type(self._device).was_disturbed(before, self._before)
