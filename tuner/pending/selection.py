"""Which rows a round takes."""

import time
from collections.abc import Iterable
from contextlib import suppress

from tunesmith.pending.targets import stored_target, upgraded
from tunesmith.space.ranges import range_keys
from tunesmith.storage import misses, queries
from tunesmith.storage.database import Database
from tunesmith.storage.misses import Miss

_RETRY_SECONDS = 600.0


class Backlog:
    """The pending misses. One that a round left pending rests, unless it has new sizes."""

    def __init__(self) -> None:
        self._resting: dict[tuple[str, str, str], float] = {}

    def due(self, database: Database) -> list[Miss]:
        now = time.monotonic()
        self._resting = {place: end for place, end in self._resting.items() if end > now}
        pending = misses.in_states(database, ["pending"])
        return [miss for miss in pending if _place(miss) not in self._resting]

    def rest(self, left: Iterable[Miss]) -> None:
        self._resting |= dict.fromkeys(map(_place, left), time.monotonic() + _RETRY_SECONDS)


def _place(miss: Miss) -> tuple[str, str, str]:
    return miss.target_key, miss.key, str(miss.sizes)


def stale(database: Database) -> list[Miss]:
    """What was tuned, if only in part, under other versions of torch or Triton."""
    found = []
    for miss in misses.in_states(database, ["tuned", "pending"]):
        with suppress(ValueError):  # a malformed one is kept, for its round to name
            if upgraded(stored_target(miss.target)).key == miss.target_key:
                continue
        keys = [misses.plan_key_of(miss.key), *range_keys(miss.key)]
        if miss.state == "tuned" or queries.current_plans(database, miss.target_key, keys):
            found.append(miss)
    return found
