"""The actors of one device type: builders on CPU cores, and one worker alone on each device."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from tunesmith.workers.errors import ClusterError, TrialError
from tunesmith.workers.memory import free_bytes
from tunesmith.workers.protocol import Candidate
from tunesmith.workers.worker import Worker

UNSCALED_LIMIT = 1800.0  # seconds, for work that has no baseline to be measured against
PROBLEMS_PER_DEVICE = 4  # enough to keep builders busy; each holds its inputs and reference
_MOST_BUILDERS = 32  # each holds torch, about 500 MB
_CONTEXT_BYTES = 600e6
_CONTEXTS_SHARE = 0.25  # of the GPU's free memory

T = TypeVar("T")


class Pool:
    """Made inside `cluster()`. `preload` names modules that trial processes start with."""

    def __init__(self, device: str, preload: Sequence[str] = ()) -> None:
        import ray

        resources = ray.cluster_resources()
        on_gpu = device == "cuda"
        devices = int(resources.get("GPU", 0)) if on_gpu else 1
        if not devices:
            raise ClusterError("The workload runs on a GPU, and the Ray cluster has none.")
        # On a GPU, a core stays free for each launching process. On a CPU, builds pause instead.
        cores = int(ray.available_resources().get("CPU", 0)) - (devices if on_gpu else 0)
        self.builders = max(1, min(cores, _MOST_BUILDERS))
        # Forking is unsafe once CUDA has been touched, which importing a compiler may do.
        modules = ["torch"] if on_gpu else ["torch", *preload]
        environment = {"TORCHINDUCTOR_COMPILE_THREADS": "1"} if on_gpu else {}

        def start(**needs: float) -> Worker:
            return Worker(needs, modules, environment, sys.path)

        builders = [start(num_cpus=int(cores > 0)) for _ in range(self.builders)]
        self._idle_builders: asyncio.LifoQueue[Worker] = asyncio.LifoQueue()
        for builder in builders:
            self._idle_builders.put_nowait(builder)
        workers = [start(num_cpus=0, num_gpus=int(on_gpu)) for _ in range(devices)]
        self._everyone = [*builders, *workers]
        self._locks = {worker: asyncio.Lock() for worker in workers}
        self.seats = len(workers) * PROBLEMS_PER_DEVICE
        self._seats: asyncio.Queue[Worker] = asyncio.Queue()
        for worker in workers * PROBLEMS_PER_DEVICE:
            self._seats.put_nowait(worker)
        self._shares_cores = not on_gpu
        self._building = 0
        self._cores = asyncio.Condition()

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._everyone:
            worker.stop()

    async def spare_gpu_memory(self) -> None:
        """A builder that compiles a graph opens a CUDA context, so a small GPU affords few."""
        free = await self.inspect(free_bytes, "cuda")
        while self.builders > max(1, _CONTEXTS_SHARE * free / _CONTEXT_BYTES):
            self._idle_builders.get_nowait().stop()
            self.builders -= 1

    async def build(self, candidate: Candidate, limit: float) -> tuple[bytes, float]:
        """The artifact, and the seconds that it took."""
        async with self._cores:  # held by `quiet` for as long as it times
            self._building += 1
        builder = await self._idle_builders.get()
        try:
            builder.retire_if_old()
            built: tuple[bytes, float] = await retrying(
                builder, lambda: builder.call(limit, _build, candidate)
            )
            return built
        finally:
            self._idle_builders.put_nowait(builder)
            self._building -= 1
            async with self._cores:
                self._cores.notify_all()

    @asynccontextmanager
    async def seat(self) -> AsyncIterator[Worker]:
        """A place for one problem on a device, so that all of its times come from that device."""
        worker = await self._seats.get()
        try:
            yield worker
        finally:
            self._seats.put_nowait(worker)

    def turn(self, worker: Worker) -> asyncio.Lock:
        return self._locks[worker]

    @asynccontextmanager
    async def quiet(self) -> AsyncIterator[None]:
        """While this is held, no build takes cores from what is being timed."""
        if not self._shares_cores:
            yield
            return
        async with self._cores:
            await self._cores.wait_for(lambda: self._building == 0)
            yield

    async def inspect(self, function: Callable[..., Any], *args: object) -> Any:
        """`function(*args)`, alone on a device."""
        async with self.seat() as worker, self.turn(worker), self.quiet():
            return await retrying(worker, lambda: worker.call(UNSCALED_LIMIT, function, *args))


async def retrying(worker: Worker, work: Callable[[], Awaitable[T]]) -> T:
    """Await `work()`, and again if it fails in a process that earlier work may have damaged."""
    used = worker.calls > 0
    try:
        return await work()
    except TrialError as error:
        damaged = error.status == "crashed" or "CUDA" in error.reason
        if not (used and damaged):
            raise
    return await work()


def _build(candidate: Candidate) -> tuple[bytes, float]:
    started = time.monotonic()
    return candidate.build().artifact, time.monotonic() - started
