"""The actors that compile, one build at a time each."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

from tunesmith.workers.errors import OutOfTime, TrialError
from tunesmith.workers.patience import Patience
from tunesmith.workers.protocol import Build, Candidate
from tunesmith.workers.recent import Recent
from tunesmith.workers.worker import Worker

_KINDS_REMEMBERED = 1024


class Built(NamedTuple):
    build: Build
    seconds: float


class Terms(NamedTuple):
    deadline: float
    may_be_cut: bool
    family: object  # whose compiles it is compared with, if it names no `build_kind`


class Builders:
    def __init__(self, workers: Sequence[Worker]) -> None:
        self.count = self._alive = len(workers)
        self._idle: asyncio.LifoQueue[Worker] = asyncio.LifoQueue()
        for worker in workers:
            self._idle.put_nowait(worker)
        self._patience: Recent[Patience] = Recent(_KINDS_REMEMBERED)
        # For each type of candidate, the latest process of each builder that has compiled one.
        self._warm: defaultdict[type, dict[Worker, int]] = defaultdict(dict)
        self._building = 0
        self._cores = asyncio.Condition()

    def keep_only(self, count: int) -> None:
        self.count = max(1, min(count, self.count))
        while self._alive > self.count and not self._idle.empty():
            self._release(self._idle.get_nowait())

    async def build(self, candidate: Candidate, limit: float, terms: Callable[[], Terms]) -> Built:
        """`terms` is asked once a builder is free."""
        async with self._cores:  # held by `quiet` for as long as it times
            self._building += 1
        try:
            builder = await self._idle.get()
            try:
                builder.retire_if_old()
                return await self._build_on(builder, candidate, limit, terms())
            finally:
                self._release(builder)
        finally:
            self._building -= 1
            if not self._building:
                async with self._cores:
                    self._cores.notify_all()

    @asynccontextmanager
    async def quiet(self) -> AsyncIterator[None]:
        """While this is held, no build takes cores from what is being timed."""
        async with self._cores:
            await self._cores.wait_for(lambda: self._building == 0)
            yield

    async def _build_on(
        self, builder: Worker, candidate: Candidate, limit: float, terms: Terms
    ) -> Built:
        warm, patience = self._warm[type(candidate)], self._patience_with(candidate, terms.family)
        # A process's first compile pays for imports, unless its parent has done them.
        is_warm = builder in warm and (builder.forks_warm or warm[builder] == builder.generation)
        cut = patience.seconds if is_warm and terms.may_be_cut else math.inf
        left = terms.deadline - time.monotonic()
        if left <= 0:
            raise OutOfTime
        was_used = builder.calls > 0
        try:
            built: Built = await builder.call("building", min(limit, cut, left), _build, candidate)
        except TrialError as error:
            if was_used and error.may_be_inherited:
                return await self._build_on(builder, candidate, limit, terms)
            if error.status != "timeout" or limit <= min(cut, left):
                raise
            if left <= cut:
                raise OutOfTime from None
            patience.note(cut)
            reason = f"its compile was cut off at {cut:.0f} s, far beyond others of its kind"
            raise TrialError("timeout", reason) from None
        if not built.build.from_cache:
            warm[builder] = builder.generation
            if is_warm:
                patience.note(built.seconds)
        return built

    def _patience_with(self, candidate: Candidate, family: object) -> Patience:
        kind = type(candidate), getattr(candidate, "build_kind", None) or family
        patience = self._patience.get(kind) or Patience()
        self._patience.put(kind, patience)
        return patience

    def _release(self, builder: Worker) -> None:
        if self._alive > self.count:
            self._alive -= 1
            builder.stop()
        else:
            self._idle.put_nowait(builder)


def _build(candidate: Candidate) -> Built:
    started = time.monotonic()
    return Built(candidate.build(), time.monotonic() - started)
