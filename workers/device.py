"""One device's queue. What is waiting goes to its worker as a batch, in a single call."""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from typing import Any

from tunesmith.workers import health
from tunesmith.workers.errors import Lost, TrialError
from tunesmith.workers.holdings import Holdings, Step
from tunesmith.workers.jobs import Job, Tenant
from tunesmith.workers.worker import Call, Worker

# Answers wait for their whole batch, and one call's cost is spread thin long before these.
_MOST_JOBS, _BATCH_SECONDS = 32, 0.5


class Device:
    """`quiet` pauses builds, where they run on what is being timed."""

    def __init__(
        self, worker: Worker, quiet: Callable[[], AbstractAsyncContextManager[None]] | None
    ) -> None:
        self._worker = worker
        self._quiet = quiet
        self._holdings = Holdings(worker.generation)
        self._waiting: deque[Job] = deque()
        self._serving: asyncio.Task[None] | None = None

    @property
    def is_lost(self) -> bool:
        return self._worker.is_lost

    def submit(self, job: Job) -> "asyncio.Future[Any]":
        """Its answer, a TrialError or Lost. Cancelling that withdraws a job not yet started."""
        job.result = asyncio.get_running_loop().create_future()
        self._waiting.append(job)
        if self._serving is None or self._serving.done():
            self._serving = asyncio.create_task(self._serve())
        return job.result

    def evict(self, tenant: Tenant) -> None:
        """Its memory is freed before the next job."""
        self._holdings.evict(tenant)

    async def require_working(self) -> None:
        """Raises Lost if the device has failed."""
        job = Job(partial(health.try_out, self._worker.device), health.LIMIT, "setting up")
        try:
            with suppress(TrialError):  # which is the answer only on a device that works
                await self.submit(job)
        except Lost as lost:
            raise Lost(str(lost)) from None

    async def _serve(self) -> None:
        batch: list[Job] = []
        try:
            while batch := self._take([]):
                try:
                    await self._run(batch)
                except Exception as error:  # it is lost, or something cannot be pickled
                    self._worker.retire()
                    for job in batch:
                        job.settle(error)
                self._waiting.extendleft(job for job in reversed(batch) if not job.result.done())
        except asyncio.CancelledError:
            for job in (*batch, *self._waiting):
                job.result.cancel()
            raise

    def _take(self, batch: Sequence[Job]) -> list[Job]:
        """The waiting jobs that can join `batch`, in their order."""
        taken: list[Job] = []
        seconds = sum(job.expected_seconds for job in batch)
        while self._waiting and len(batch) + len(taken) < _MOST_JOBS:
            job = self._waiting[0]
            if not job.result.done():
                seconds += job.expected_seconds
                if seconds > _BATCH_SECONDS and (batch or taken):
                    break
                taken.append(job)
            self._waiting.popleft()
        return taken

    async def _run(self, batch: list[Job]) -> None:
        """Jobs that are left unsettled are tried again."""
        worker = self._worker
        worker.retire_if_old()
        is_fresh = worker.calls == 0
        if any(job.setbacks.deaths for job in batch):  # or one node's end could count several times
            await worker.require_alive()
            await self._give_up_if_failed(is_suspicious=False)
        if self._holdings.generation != worker.generation:
            self._holdings = Holdings(worker.generation)
        steps = self._holdings.preparations(batch, tidy=True)
        if not (self._quiet and batch[0].needs_quiet):
            await self._take_steps([*steps, *map(Step.of, batch)], batch, is_fresh)
        elif await self._take_steps(steps, batch, is_fresh):
            async with self._quiet():
                batch += (late := self._take(batch))  # the builds that it has waited for
                steps = self._holdings.preparations(late, tidy=False) if late else []
                ready = [Step.of(job) for job in batch if not job.result.done()]
                await self._take_steps([*steps, *ready], batch, is_fresh)

    async def _take_steps(self, steps: list[Step], batch: list[Job], is_fresh: bool) -> bool:
        """False if one of them cost the process. Those after it have not run."""
        calls = [Call(step.activity, step.limit, step.call) for step in steps]
        for step, reply in zip(steps, await self._worker.call_each(calls), strict=False):
            answer = reply.answer
            if not isinstance(answer, TrialError):
                step.finish(answer, reply.seconds)
            elif answer.was_killed:
                for job in step.jobs:
                    job.settle(Lost(answer.reason, is_suspicious=True))
            elif reply.is_fatal and answer.may_be_inherited and not (is_fresh and len(batch) == 1):
                # It is blamed only if it does the same alone, in the new process.
                batch.remove(suspect := step.jobs[0])
                batch.insert(0, suspect)
                suspect.expected_seconds = math.inf
            else:
                if reply.is_fatal and not answer.is_out_of_memory:
                    await self._give_up_if_failed(is_suspicious=True)
                for job in step.jobs:
                    job.settle(answer)
            if reply.is_fatal:
                return False
        return True

    async def _give_up_if_failed(self, *, is_suspicious: bool) -> None:
        """Its team then tries it once more, with a new worker, before it is left out."""
        if fault := await health.device_fault(self._worker):
            self._worker.stop(lost := Lost(fault, is_suspicious=is_suspicious))
            raise lost
