"""Candidates competing on one problem: build, then load, check and time, each under a limit."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tunesmith.workers import station
from tunesmith.workers.bench import Bench
from tunesmith.workers.builders import Built
from tunesmith.workers.builds import Request
from tunesmith.workers.errors import TrialError
from tunesmith.workers.jobs import UNSCALED_LIMIT, Job, Tenant
from tunesmith.workers.pool import Pool
from tunesmith.workers.protocol import Baseline, Candidate, Outcome, Problem
from tunesmith.workers.recent import Recent
from tunesmith.workers.seats import Seat

_SCREEN_RUNS, _FINAL_RUNS = 10, 100  # about how often each program is called
_BINARIES_REMEMBERED = 4096
_NO_ROOM = "it does not fit in the device's memory, even alone and with its copies on the host"

Entrant = tuple[Candidate, Built]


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
    async with nullcontext(beside._seat) if beside else pool.seat() as seat:
        seated = Contest(pool, seat, problem, limits or Limits())
        try:
            yield seated
        finally:
            await seated.close()


class Contest:
    """Its trials, and `examine`, raise OutOfTime if a build meets the pool's deadline."""

    baseline: Baseline
    _stock: Built

    def __init__(self, pool: Pool, seat: Seat, problem: Problem, limits: Limits) -> None:
        self._builds = pool.builds
        self._seat = seat
        self._problem = problem
        self._stock_key = problem.baseline.key
        self._limits = limits
        self._tenant = Tenant(problem)
        self._screened: Recent[Outcome] = Recent(_BINARIES_REMEMBERED)
        self._screening: dict[str, asyncio.Event] = {}  # by binary

    async def open(self, ahead: Sequence[Candidate] = ()) -> None:
        """Raises TrialError if the baseline cannot be built, run or checked."""
        request = Request(UNSCALED_LIMIT, self._tenant.number)
        building = self._builds.get(self._problem.baseline, request)
        self._stock, _ = await asyncio.gather(building, self.build(ahead))
        self._tenant.artifact = self._stock.build.artifact
        self.baseline = await self._submit(self._job(Bench.baseline, limit=UNSCALED_LIMIT))

    async def build(self, candidates: Sequence[Candidate]) -> None:
        """Side by side, whatever the deadline. They should be known not to hang."""

        async def try_build(candidate: Candidate) -> None:
            with suppress(TrialError):  # its trial will meet the error again, and report it
                await self._builds.get(candidate, Request(UNSCALED_LIMIT, self._tenant.number))

        await asyncio.gather(*map(try_build, candidates))

    async def examine(self, candidate: Candidate, function: Callable[..., Any]) -> Any:
        """`function(problem, candidate, artifact)` on the device. Raises TrialError."""
        _, (build, _) = await self._enter(candidate)
        job = self._job(Bench.examine, function, candidate, build.artifact, limit=self._build_limit)
        job.activity, job.needs_quiet = "surveying", False
        return await self._submit(job)

    async def close(self) -> None:
        """It waits for nothing, so it is safe in a task that has been cancelled."""
        self._seat.evict(self._tenant)

    async def screen(
        self, candidate: Candidate, *, special: bool = False, patient: bool = False
    ) -> Outcome:
        """Check it, on `special` values too, and time it briefly beside the baseline.

        A binary is timed once. Unless `patient`, a compile far slower than its like is cut off.
        """
        try:
            entrant = await self._enter(candidate, may_be_cut=not patient)
        except TrialError as error:
            return Outcome(error.status, error.reason)
        binary = entrant[1].build.binary
        screen = partial(self._trial, [entrant], _SCREEN_RUNS)
        if binary is None:
            return await screen(partial(Bench.screen, special=special))
        while under_way := self._screening.get(binary):
            await under_way.wait()
        if earlier := self._screened.get(binary):
            if special and earlier.status == "ok":
                checked = await screen(Bench.check_special)
                if checked.status != "ok":
                    return checked
            conditions = {**(earlier.conditions or {}), "repeats_binary": True}
            return replace(earlier, conditions=conditions, build_seconds=entrant[1].seconds)
        self._screening[binary] = asyncio.Event()
        try:
            outcome = await screen(partial(Bench.screen, special=special))
            self._screened.put(binary, outcome)
            return outcome
        finally:
            self._screening.pop(binary).set()

    async def heat(self, candidates: Sequence[Candidate]) -> list[Outcome]:
        """Check them, and time them together until one leads or the leaders are tied.

        They share one time for the baseline, so `seconds` ranks them.
        """
        entrants, outcomes = {}, {}

        async def enter(candidate: Candidate) -> None:
            try:
                entrants[candidate.key] = await self._enter(candidate)
            except TrialError as error:
                outcomes[candidate.key] = Outcome(error.status, error.reason)

        await asyncio.gather(*map(enter, candidates))
        try:
            outcomes |= await self._heat([*entrants.values()])
        except TrialError:
            for key, entrant in entrants.items():  # alone, so that the guilty one shows
                outcomes[key] = await self._trial([entrant], _SCREEN_RUNS, Bench.endure)
            sound = [each for key, each in entrants.items() if outcomes[key].status == "ok"]
            with suppress(TrialError):
                outcomes |= await self._heat(sound)
        return [outcomes[candidate.key] for candidate in candidates]

    async def duel(
        self, challenger: Candidate, incumbent: Candidate, *, must_beat_stock: bool = True
    ) -> Outcome:
        """Check it, and time it beside the incumbent and the baseline until told apart or tied."""
        try:
            entrants = [await self._enter(candidate) for candidate in (challenger, incumbent)]
        except TrialError as error:
            return Outcome(error.status, error.reason)
        method = partial(Bench.duel, must_beat_stock=must_beat_stock)
        return await self._trial(entrants, _FINAL_RUNS, method)

    @property
    def _build_limit(self) -> float:
        usual = self._stock.seconds + self._tenant.setup_seconds
        return self._limits.build + self._limits.multiple * usual

    async def _enter(self, candidate: Candidate, *, may_be_cut: bool = False) -> Entrant:
        if candidate.key == self._stock_key:
            return candidate, self._stock
        request = Request(self._build_limit, self._tenant.number, True, may_be_cut)
        return candidate, await self._builds.get(candidate, request)

    async def _heat(self, entrants: Sequence[Entrant]) -> dict[str, Outcome]:
        if not entrants:
            return {}
        outcomes = await self._compete(entrants, _FINAL_RUNS * len(entrants), Bench.heat)
        return {c.key: _with_build(outcomes[c.key], built) for c, built in entrants}

    async def _trial(
        self, entrants: Sequence[Entrant], runs: int, method: Callable[..., Outcome]
    ) -> Outcome:
        try:
            outcome = await self._compete(entrants, runs, method)
        except TrialError as error:
            outcome = Outcome(error.status, error.reason)
        return _with_build(outcome, entrants[0][1])

    async def _compete(
        self, entrants: Sequence[Entrant], runs: int, method: Callable[..., Any]
    ) -> Any:
        limits, seconds = self._limits, runs * self.baseline.seconds
        # Each special case takes about as long to set up as the ordinary one did.
        checks = (len(entrants) + 2 * len(self._problem.special_cases)) * self._tenant.setup_seconds
        checks *= limits.multiple if self._tenant.is_cramped else 1  # each copies from the host
        keys = [candidate.key for candidate, _ in entrants]
        job = self._job(method, *keys, limit=limits.run + limits.multiple * seconds + checks)
        job.loads = [(candidate, built.build.artifact) for candidate, built in entrants]
        job.load_limit = self._build_limit
        job.expected_seconds = seconds if runs <= _SCREEN_RUNS else math.inf
        return await self._submit(job)

    def _job(self, method: Callable[..., Any], *args: object, limit: float) -> Job:
        call = partial(station.use, self._tenant.number, method, *args)
        return Job(call, limit, "timing", self._tenant)

    async def _submit(self, job: Job) -> Any:
        """By the time that a job is out of memory, it has had the device to itself."""
        tenant, was_cramped = self._tenant, self._tenant.is_cramped
        try:
            return await self._seat.submit(job)
        except TrialError as error:
            if not error.is_out_of_memory or was_cramped or tenant.is_large is False:
                raise
        tenant.is_cramped = True
        try:
            return await self._seat.submit(replace(job, limit=UNSCALED_LIMIT))
        except TrialError as error:
            tenant.is_cramped = False
            if error.is_out_of_memory:
                raise TrialError(error.status, f"{_NO_ROOM}: {error}") from None
            raise


def _with_build(outcome: Outcome, built: Built) -> Outcome:
    build, seconds = built
    facts = {"binary": build.binary, **build.resources} if build.binary else dict(build.resources)
    return replace(outcome, build_seconds=seconds, build=facts or None)
