"""Candidates competing on one problem: build, then load, check and time, each under a limit."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tunesmith.workers import bench
from tunesmith.workers.bench import Bench
from tunesmith.workers.errors import TrialError
from tunesmith.workers.pool import UNSCALED_LIMIT, Pool, retrying
from tunesmith.workers.protocol import Baseline, Candidate, Outcome, Problem
from tunesmith.workers.worker import Worker

_numbers = itertools.count()


@dataclass(frozen=True)
class Limits:
    """A candidate is killed after a floor in seconds, plus a multiple of what the baseline took."""

    build: float = 60.0  # the baseline may have come from a cache, in no time
    run: float = 10.0
    multiple: float = 10.0


@asynccontextmanager
async def contest(
    pool: Pool, problem: Problem, limits: Limits | None = None, *, beside: "Contest | None" = None
) -> AsyncIterator["Contest"]:
    """Waits for a seat on a device, unless it shares one. Call `open` before any trial."""
    async with nullcontext(beside._worker) if beside else pool.seat() as worker:
        seated = Contest(pool, worker, problem, limits or Limits())
        yield seated
        await seated.close()


class Contest:
    baseline: Baseline

    def __init__(self, pool: Pool, worker: Worker, problem: Problem, limits: Limits) -> None:
        self._pool = pool
        self._worker = worker
        self._problem = problem
        self._limits = limits
        self._number = next(_numbers)
        self._generation: int | None = None  # of the trial process that holds our bench
        self._built: dict[str, tuple[bytes, float]] = {}
        self._setup_seconds = 0.0

    async def open(self, ahead: Sequence[Candidate] = ()) -> None:
        """Raises TrialError if the baseline cannot be built, run or checked."""
        stock = self._problem.baseline
        others = [candidate for candidate in ahead if candidate.key != stock.key]
        await asyncio.gather(self._build(stock, UNSCALED_LIMIT), self.build(others))
        self.baseline = await self._on_device([], UNSCALED_LIMIT, Bench.baseline)

    async def build(self, candidates: Sequence[Candidate]) -> None:
        """Side by side, ahead of their trials. They should be known not to hang."""

        async def try_build(candidate: Candidate) -> None:
            with suppress(TrialError):  # its trial will meet the error again, and report it
                await self._build(candidate, UNSCALED_LIMIT)

        await asyncio.gather(*map(try_build, {each.key: each for each in candidates}.values()))

    async def examine(self, candidate: Candidate, function: Callable[..., Any]) -> Any:
        """`function(problem, candidate, artifact)` on the device. Raises TrialError."""
        worker, limit = self._worker, self._build_limit
        await self._build(candidate, limit)
        arguments = self._problem, candidate, self._built[candidate.key][0]
        async with self._pool.turn(worker):
            return await retrying(worker, lambda: worker.call(limit, function, *arguments))

    async def close(self) -> None:
        async with self._pool.turn(self._worker):
            if self._generation == self._worker.generation:
                with suppress(TrialError):
                    await self._worker.call(UNSCALED_LIMIT, bench.close_bench, self._number)

    async def screen(self, candidate: Candidate, *, special: bool = False) -> Outcome:
        """Check it, on `special` values too, and time it briefly beside the baseline."""
        return await self._trial([candidate], 10, partial(Bench.screen, special=special))

    async def duel(
        self, challenger: Candidate, incumbent: Candidate, *, must_beat_stock: bool = True
    ) -> Outcome:
        """Check it, and time it beside the incumbent and the baseline until told apart or tied."""
        method = partial(Bench.duel, must_beat_stock=must_beat_stock)
        return await self._trial([challenger, incumbent], 100, method)

    @property
    def _build_limit(self) -> float:
        _, seconds = self._built[self._problem.baseline.key]
        return self._limits.build + self._limits.multiple * (seconds + self._setup_seconds)

    async def _trial(
        self, candidates: list[Candidate], runs: int, method: Callable[..., Outcome]
    ) -> Outcome:
        """`runs` is about how often `method` calls each program."""
        limits = self._limits
        # Each special case takes about as long to set up as the ordinary one did.
        checks = (1 + 2 * len(self._problem.special_cases)) * self._setup_seconds
        limit = limits.run + limits.multiple * runs * self.baseline.seconds + checks
        keys = [candidate.key for candidate in candidates]
        try:
            for candidate in candidates:
                await self._build(candidate, self._build_limit)
            outcome: Outcome = await self._on_device(candidates, limit, method, *keys)
        except TrialError as error:
            return Outcome(error.status, error.reason)
        return replace(outcome, build_seconds=self._built[keys[0]][1])

    async def _build(self, candidate: Candidate, limit: float) -> None:
        if candidate.key not in self._built:
            self._built[candidate.key] = await self._pool.build(candidate, limit)

    async def _on_device(
        self, candidates: list[Candidate], limit: float, method: Callable[..., Any], *args: object
    ) -> Any:
        worker = self._worker
        loads = [(candidate, self._built[candidate.key][0]) for candidate in candidates]

        async def attempt() -> Any:
            await self._set_up()
            await worker.call(self._build_limit, bench.use_bench, self._number, Bench.load, loads)
            async with self._pool.quiet():
                return await worker.call(limit, bench.use_bench, self._number, method, *args)

        async with self._pool.turn(worker):
            worker.retire_if_old()
            return await retrying(worker, attempt)

    async def _set_up(self) -> None:
        if self._generation == self._worker.generation:
            return
        artifact, _ = self._built[self._problem.baseline.key]
        started = time.monotonic()
        await self._worker.call(
            UNSCALED_LIMIT, bench.open_bench, self._number, self._problem, artifact
        )
        self._setup_seconds = time.monotonic() - started
        self._generation = self._worker.generation
