"""Learning early how long confirmation will take, so that a budget can keep that time for it."""

import asyncio
import math

from tunesmith.coordinator.services import Services
from tunesmith.coordinator.subject import Subject

_IN_BUILDS = 2.0  # of the whole graph: the plan's build, and then loading both and the reference
_LEAST_SECONDS = 3.0  # finals, and the duel itself
_UNKNOWN_SHARE = 0.25  # of the budget, until stock is built


class Foresight:
    def __init__(self, services: Services) -> None:
        self._clock, self._pool = services.clock, services.pool
        self._building: asyncio.Task[None] | None = None

    def begin(self, subjects: list[Subject]) -> None:
        """Build stock's whole graphs beside the search. Their confirmations need them anyway."""
        clock = self._clock
        if not self._building and math.isfinite(clock.budget) and clock.search_seconds_left:
            clock.confirmation_seconds = _UNKNOWN_SHARE * clock.budget
            self._building = asyncio.create_task(self._foresee(subjects))

    async def has_time_for(self, confirmations: float) -> bool:
        """A guess is not enough to say no."""
        clock = self._clock
        if self._building and 0 < clock.seconds_left <= confirmations * clock.confirmation_seconds:
            await asyncio.wait([self._building])
        return clock.seconds_left > confirmations * clock.confirmation_seconds

    def close(self) -> None:
        if self._building:
            self._building.cancel()

    async def _foresee(self, subjects: list[Subject]) -> None:
        builds = [self._pool.build(each.problem.baseline) for each in subjects if each.problem]
        built = await asyncio.gather(*builds, return_exceptions=True)
        seconds = [each.seconds for each in built if not isinstance(each, BaseException)]
        side_by_side = max([sum(seconds) / self._pool.builders, *seconds])
        self._clock.confirmation_seconds = _LEAST_SECONDS + _IN_BUILDS * side_by_side
