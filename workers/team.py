"""Keeping one device and its builders at work, or the builders of a node that has no device."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NoReturn

from tunesmith.devices import device_type, is_accelerator
from tunesmith.workers.device import Device
from tunesmith.workers.errors import DiskFull, Lost, TrialError, Unfit
from tunesmith.workers.health import device_fault
from tunesmith.workers.jobs import UNSCALED_LIMIT, Job
from tunesmith.workers.memory import free_bytes
from tunesmith.workers.nodes import Node
from tunesmith.workers.protocol import Target
from tunesmith.workers.sandbox import Recipe
from tunesmith.workers.seats import Seats
from tunesmith.workers.shares import Needs, Share
from tunesmith.workers.worker import Activity, Worker
from tunesmith.workers.workshops import Workshop, Workshops

REST_SECONDS = 1.0  # before a lost worker is replaced, so that one that cannot start does not spin
STARTING, BUSY = "starting", "Ray has yet to grant its device, which other jobs may hold"

_CONTEXT_BYTES = 600e6
_CONTEXTS_SHARE = 0.25  # of the GPU's free memory
_FOR_GPUS = {"TORCHINDUCTOR_COMPILE_THREADS": "1"}  # every core has a builder already


@dataclass(frozen=True)
class Commons:
    """What all teams of a pool share."""

    target: Target
    preload: Sequence[str]
    say: Callable[[str], None]
    seats: Seats = field(default_factory=Seats)
    workshops: Workshops = field(default_factory=Workshops)
    spent: defaultdict[Activity, float] = field(default_factory=lambda: defaultdict(float))
    workers: set[Worker] = field(default_factory=set)
    is_used: asyncio.Event = field(default_factory=asyncio.Event)
    spares_gpu_memory: asyncio.Event = field(default_factory=asyncio.Event)


class Team:
    def __init__(self, node: Node, share: Share, commons: Commons) -> None:
        self.state = STARTING
        self._node, self._share, self._commons = node, share, commons

    async def work(self) -> NoReturn:
        """Until it raises Lost or Unfit. A builder that is lost is replaced meanwhile."""
        try:
            async with asyncio.TaskGroup() as tasks:
                shop = Workshop(sees_device=self._share.device is not None)
                if self._share.device:
                    await self._with_device(self._share.device, shop, tasks)
                self.state = "it has no GPU"
                await self._commons.seats.emptiest()  # or it would hold cores while its job waits
                self.state = "building"
                for needs in self._share.builders:
                    tasks.create_task(self._keep_builder(needs, "", shop, None))
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        raise AssertionError("builders are kept for ever")

    async def _with_device(self, needs: Needs, shop: Workshop, tasks: asyncio.TaskGroup) -> None:
        commons, is_fit = self._commons, asyncio.Event()
        with self._hired(needs, None) as worker:
            self.state = BUSY
            gpus = await worker.placed()
            self.state = STARTING
            builders = [
                tasks.create_task(self._keep_builder(each, gpus, shop, is_fit))
                for each in self._share.builders
            ]
            await self._require_target(worker)
            is_fit.set()
            on_gpu = is_accelerator(commons.target.device)
            device = Device(worker, None if on_gpu else partial(commons.workshops.quiet, shop))
            if on_gpu:
                shop.require_working_device = device.require_working
                tasks.create_task(self._spare_gpu_memory(device, builders))
            self.state = "timing and building"
            commons.seats.add(device)
            try:
                await worker.until_lost()
            finally:
                commons.seats.remove(device)

    async def _require_target(self, worker: Worker) -> None:
        await worker.warmed_up()
        await self._commons.is_used.wait()
        try:
            await worker.call("setting up", UNSCALED_LIMIT, self._commons.target.activate)
        except TrialError as error:
            reason = error.reason.removeprefix("RuntimeError: ")
            raise (Lost if error.was_killed else Unfit)(reason) from None
        if fault := await device_fault(worker):
            raise Unfit(fault)

    async def _keep_builder(
        self, needs: Needs, gpus: str, shop: Workshop, is_fit: asyncio.Event | None
    ) -> None:
        workshops = self._commons.workshops
        while True:
            try:
                with self._hired(needs, gpus) as builder:
                    await builder.placed()
                    await workshops.start(shop, builder)
                    if is_fit:
                        await is_fit.wait()
                    workshops.add(shop, builder)
                    try:
                        await builder.until_lost()
                    finally:
                        workshops.remove(shop, builder)
            except DiskFull:
                raise
            except Lost:
                await asyncio.sleep(REST_SECONDS)

    async def _spare_gpu_memory(self, device: Device, builders: "list[asyncio.Task[None]]") -> None:
        await self._commons.spares_gpu_memory.wait()
        ask = partial(free_bytes, self._commons.target.device)
        with suppress(TrialError):  # later work meets the error too
            free = await device.submit(Job(ask, UNSCALED_LIMIT, "setting up"))
            for builder in builders[max(1, int(_CONTEXTS_SHARE * free / _CONTEXT_BYTES)) :]:
                builder.cancel()

    @contextmanager
    def _hired(self, needs: Needs, gpus: str | None) -> Iterator[Worker]:
        """A builder is told which `gpus` it may see. Ray chooses a device's."""
        commons, target = self._commons, self._commons.target
        environment = dict(target.environment)
        visibility = device_type(target.device).visibility_variable
        if is_accelerator(target.device):
            environment = _FOR_GPUS | environment | ({} if gpus is None else {visibility: gpus})
        modules = [type(target).__module__, *commons.preload]
        recipe = Recipe(target.device, modules, environment, visibility)
        worker = Worker(self._node, needs, recipe, commons.spent, is_builder=gpus is not None)
        commons.workers.add(worker)
        try:
            yield worker
        finally:
            commons.workers.remove(worker)
            worker.stop()
