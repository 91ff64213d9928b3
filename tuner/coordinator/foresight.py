"""Learning early how long confirmation will take, so that a budget can keep that time for it."""

import asyncio
import math
from collections.abc import Iterator
from contextlib import contextmanager

from tunesmith.coordinator.services import Services
from tunesmith.coordinator.subject import Subject

_IN_BUILDS = 2.0  # of the whole graph: the plan's build, and then loading both and the reference
_LEAST_SECONDS = 3.0  # finals, and the duel itself
_UNKNOWN_SHARE = 0.25  # of the budget, until stock is built


@contextmanager
def foreseeing_confirmation(subjects: list[Subject], services: Services) -> Iterator[None]:
    """Builds stock's whole graphs beside the search. Their confirmations need them anyway."""
    clock, pool = services.clock, services.pool
    baselines = [subject.problem.baseline for subject in subjects if subject.problem]
    if math.isinf(clock.budget) or not baselines or not clock.search_seconds_left:
        yield
        return

    async def foresee() -> None:
        built = await asyncio.gather(*map(pool.build, baselines), return_exceptions=True)
        seconds = [each.seconds for each in built if not isinstance(each, BaseException)]
        side_by_side = max(sum(seconds) / pool.builders, *seconds, 0.0)
        clock.confirmation_seconds = _LEAST_SECONDS + _IN_BUILDS * side_by_side

    clock.confirmation_seconds = _UNKNOWN_SHARE * clock.budget
    foreseeing = asyncio.create_task(foresee())
    try:
        yield
    finally:
        foreseeing.cancel()
