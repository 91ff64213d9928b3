"""Places on the devices. A problem keeps to one device for as long as that lasts."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from tunesmith.workers.device import Device
from tunesmith.workers.errors import ClusterError, Lost
from tunesmith.workers.jobs import Job, Tenant

PROBLEMS_PER_DEVICE = 4  # enough to keep builders busy; each holds its inputs and reference


class Seats:
    def __init__(self) -> None:
        self.taken: dict[Device, int] = {}
        self._waiting: deque[asyncio.Future[Device]] = deque()
        self._has_device = asyncio.Event()
        self._failure: ClusterError | None = None

    def add(self, device: Device) -> None:
        self.taken[device] = 0
        self._has_device.set()
        self._hand_out()

    def remove(self, device: Device) -> None:
        del self.taken[device]

    def fail(self, error: ClusterError) -> None:
        """Whoever waits for a device, now or later, gets this."""
        self._failure = error
        self._has_device.set()
        while self._waiting:
            if not (waiter := self._waiting.pop()).done():
                waiter.set_exception(error)

    async def emptiest(self) -> Device:
        """Waits until there is a device, though all of its seats may be taken."""
        while not self._failure:
            if device := self._emptiest():
                return device
            self._has_device.clear()
            await self._has_device.wait()
        raise self._failure

    @asynccontextmanager
    async def seat(self) -> AsyncIterator["Seat"]:
        if self._failure:
            raise self._failure
        waiter: asyncio.Future[Device] = asyncio.get_running_loop().create_future()
        self._waiting.append(waiter)
        self._hand_out()
        seat = None
        try:
            yield (seat := Seat(self, await waiter))
        finally:
            if not waiter.cancel() and not waiter.cancelled() and not waiter.exception():
                self._leave(seat.device if seat else waiter.result())

    async def move_if_due(self, seat: "Seat") -> None:
        """A lost device's problems crowd onto the others, and spread out as room appears.

        They cannot wait for free seats, whose holders may be waiting for their builds.
        """
        while seat.device.is_lost or self._is_crowded(seat.device):
            device = await self.emptiest()
            if seat.device.is_lost or self._is_crowded(seat.device):  # still, for all of its jobs
                self.taken[device] += 1
                self._leave(seat.move_to(device))

    def _is_crowded(self, device: Device) -> bool:
        taken = self.taken.get(device, 0)
        if taken <= PROBLEMS_PER_DEVICE or not (other := self._emptiest()):
            return False
        return self.taken[other] < taken - 1

    def _emptiest(self) -> Device | None:
        living = (device for device in self.taken if not device.is_lost)
        return min(living, key=self.taken.__getitem__, default=None)

    def _leave(self, device: Device) -> None:
        if device in self.taken:
            self.taken[device] -= 1
        self._hand_out()

    def _hand_out(self) -> None:
        while self._waiting and (device := self._emptiest()):
            if self.taken[device] >= PROBLEMS_PER_DEVICE:
                return
            if not (waiter := self._waiting.popleft()).done():
                self.taken[device] += 1
                waiter.set_result(device)


class Seat:
    """All that one job compares is timed on one device. Between jobs, a seat may move."""

    def __init__(self, seats: Seats, device: Device) -> None:
        self.device = device
        self._seats = seats
        self._visited = {device}
        self._tenants: set[Tenant] = set()

    async def submit(self, job: Job) -> Any:
        """Its answer, or a TrialError. Cancelling this withdraws a job that has not started."""
        if job.tenant:
            self._tenants.add(job.tenant)
        while True:
            await self._seats.move_if_due(self)
            try:
                return await self.device.submit(job)
            except Lost as lost:
                job.setbacks.note(lost)
                if lost.is_suspicious:
                    job.expected_seconds = math.inf  # alone, so that no neighbour shares its blame

    def evict(self, tenant: Tenant) -> None:
        """Its memory is freed before the device's next job."""
        self._tenants.discard(tenant)
        for device in self._visited:
            device.evict(tenant)

    def move_to(self, device: Device) -> Device:
        """Returns the one that it leaves."""
        left, self.device = self.device, device
        self._visited.add(device)
        for tenant in self._tenants:
            left.evict(tenant)
        return left
