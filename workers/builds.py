"""Compiling each program once, however many problems ask for it."""

import asyncio
import math
import time
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from tunesmith.workers.builders import Builders, Built, Terms
from tunesmith.workers.errors import OutOfTime, TrialError
from tunesmith.workers.protocol import Candidate
from tunesmith.workers.recent import Recent

_CACHE_BYTES = 512 << 20  # thousands of kernels; what is forgotten is found in a node's own cache
_ENTRY_BYTES = 64 << 10  # charged for each besides, so that small ones are bounded too
_LONGER = 2.0  # times the limit that a build ran into, for it to be worth another try


@dataclass(frozen=True)
class Request:
    limit: float  # seconds
    scope: Hashable = None  # within which candidates of one `key` are equal
    keeps_deadline: bool = False
    may_be_cut: bool = False  # if it takes far longer than others of its kind


class _Failure(NamedTuple):
    error: TrialError
    request: Request

    def answers(self, request: Request) -> bool:
        was_cut = self.request.may_be_cut and not request.may_be_cut
        more_patient = was_cut or request.limit > _LONGER * self.request.limit
        return self.error.status != "timeout" or not more_patient


@dataclass
class _Flight:
    waiting: list[Request] = field(default_factory=list)
    task: "asyncio.Task[None]" = field(init=False)


class Builds:
    def __init__(self, builders: Builders) -> None:
        self.deadline = math.inf
        self._builders = builders
        self._done: Recent[Built | _Failure] = Recent(_CACHE_BYTES)
        self._flights: dict[Hashable, _Flight] = {}

    async def get(self, candidate: Candidate, request: Request) -> Built:
        """Raises TrialError, or OutOfTime. Cancelling it leaves a build under way to others."""
        scope = object() if request.scope is None else request.scope
        key = candidate.build_key or (scope, candidate.key)
        while True:
            known = self._done.get(key)
            if isinstance(known, Built):
                return known
            if known and known.answers(request):
                raise TrialError(known.error.status, known.error.reason)
            left = self.deadline - time.monotonic() if request.keeps_deadline else math.inf
            if left <= 0:
                raise OutOfTime
            if (flight := self._flights.get(key)) is None:
                flight = self._flights[key] = _Flight()
                flight.task = asyncio.create_task(self._fly(key, candidate, request, flight))
            flight.waiting.append(request)
            try:
                await asyncio.wait([flight.task], timeout=None if left == math.inf else left)
            finally:
                flight.waiting.remove(request)
            if flight.task.done():
                flight.task.result()

    def abandon(self) -> None:
        for flight in self._flights.values():
            flight.task.cancel()

    async def _fly(self, key: Hashable, candidate: Candidate, first: Request, own: _Flight) -> None:
        def terms() -> Terms:
            if not own.waiting:
                raise OutOfTime
            hurried = all(request.keeps_deadline for request in own.waiting)
            return Terms(self.deadline if hurried else math.inf, first.may_be_cut, first.scope)

        try:
            built = await self._builders.build(candidate, first.limit, terms)
            self._done.put(key, built, _ENTRY_BYTES + len(built.build.artifact))
        except TrialError as error:
            bare = TrialError(error.status, error.reason)  # a traceback would hold the candidate
            self._done.put(key, _Failure(bare, first), _ENTRY_BYTES)
        except OutOfTime:
            pass  # whoever still has time starts it again
        finally:
            del self._flights[key]
