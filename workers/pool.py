"""The actors of one device type: builders on CPU cores, and one worker alone on each device."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from tunesmith.workers.builders import Builders, Built
from tunesmith.workers.builds import Builds, Request
from tunesmith.workers.device import Device
from tunesmith.workers.errors import ClusterError
from tunesmith.workers.jobs import UNSCALED_LIMIT, Job
from tunesmith.workers.memory import free_bytes
from tunesmith.workers.protocol import Candidate
from tunesmith.workers.worker import ACTIVITIES, Worker

__all__ = ["UNSCALED_LIMIT", "Pool"]

PROBLEMS_PER_DEVICE = 4  # enough to keep builders busy; each holds its inputs and reference
_MOST_BUILDERS = 32  # each holds torch, about 500 MB
_CONTEXT_BYTES = 600e6
_CONTEXTS_SHARE = 0.25  # of the GPU's free memory


class Pool:
    """Made inside `cluster()`. Trial processes start with the modules that `preload` names.

    Each of those may define `warm_up(device)`. All workers import and warm up at once, from now.
    """

    def __init__(self, device: str, preload: Sequence[str] = ()) -> None:
        import ray

        resources = ray.cluster_resources()
        on_gpu = device == "cuda"
        devices = int(resources.get("GPU", 0)) if on_gpu else 1
        if not devices:
            raise ClusterError("The workload runs on a GPU, and the Ray cluster has none.")
        # On a GPU, a core stays free for each launching process. On a CPU, builds pause instead.
        cores = int(ray.available_resources().get("CPU", 0)) - (devices if on_gpu else 0)

        def start(**needs: float) -> Worker:
            return Worker(needs, device, ["torch", *preload], sys.path)

        workers = [start(num_cpus=0, num_gpus=int(on_gpu)) for _ in range(devices)]
        builders = [
            start(num_cpus=int(cores > 0)) for _ in range(max(1, min(cores, _MOST_BUILDERS)))
        ]
        self._everyone = [*builders, *workers]
        self._builders = Builders(builders)
        self.builds = Builds(self._builders)
        self._devices = [Device(each, None if on_gpu else self._builders.quiet) for each in workers]
        self.devices = devices
        self.seats = devices * PROBLEMS_PER_DEVICE
        self._seats: asyncio.Queue[Device] = asyncio.Queue()
        for each in self._devices * PROBLEMS_PER_DEVICE:
            self._seats.put_nowait(each)

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        self.builds.abandon()
        for device in self._devices:
            device.abandon()
        for worker in self._everyone:
            worker.stop()

    @property
    def builders(self) -> int:
        return self._builders.count

    @property
    def build_deadline(self) -> float:
        """The `time.monotonic()` at which a trial's build is killed, and raises OutOfTime."""
        return self.builds.deadline

    @build_deadline.setter
    def build_deadline(self, deadline: float) -> None:
        self.builds.deadline = deadline

    def spent(self) -> dict[str, float]:
        """Seconds by activity, summed over workers. All but "building" are the devices'."""
        return {name: sum(each.spent[name] for each in self._everyone) for name in ACTIVITIES}

    async def spare_gpu_memory(self) -> None:
        """A builder that compiles a graph opens a CUDA context, so a small GPU affords few.

        This returns at once, and builders are stopped when the GPU has answered.
        """

        def stop_some(free: "asyncio.Future[int]") -> None:
            if not free.cancelled() and not free.exception():  # later work meets the error too
                self._builders.keep_only(int(_CONTEXTS_SHARE * free.result() / _CONTEXT_BYTES))

        asking = Job(partial(free_bytes, "cuda"), UNSCALED_LIMIT, "setting up")
        self._devices[0].submit(asking).add_done_callback(stop_some)

    async def build(self, candidate: Candidate, limit: float = UNSCALED_LIMIT) -> Built:
        """Once for each `build_key`, whatever the deadline. Raises TrialError."""
        return await self.builds.get(candidate, Request(limit))

    @asynccontextmanager
    async def seat(self) -> AsyncIterator[Device]:
        """A place for one problem on a device, so that all of its times come from that device."""
        device = await self._seats.get()
        try:
            yield device
        finally:
            self._seats.put_nowait(device)

    async def inspect(self, function: Callable[..., Any], *args: object) -> Any:
        """`function(*args)`, alone on a device."""
        async with self.seat() as device:
            return await device.submit(Job(partial(function, *args), UNSCALED_LIMIT, "surveying"))
