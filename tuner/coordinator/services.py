"""What every stage of a job works with."""

import asyncio
import math
import time
from dataclasses import dataclass, replace
from functools import partial

from tunesmith.coordinator.clock import Clock
from tunesmith.coordinator.dispatcher import Dispatcher
from tunesmith.coordinator.families import Families
from tunesmith.coordinator.leases import Leases
from tunesmith.report.progress import Progress
from tunesmith.search.samplers import OURS
from tunesmith.storage.journal import Journal
from tunesmith.storage.records import TrialRecord
from tunesmith.workers.pool import Pool

_COMMIT_SECONDS = 0.1  # the most work that a kill can lose; a commit takes longer than a screen
_RETRY_TRIALS = 32  # after so many more, a commit that found the database away is tried again


@dataclass(frozen=True)
class Services:
    pool: Pool
    journal: Journal
    clock: Clock
    progress: Progress
    dispatcher: Dispatcher
    families: Families
    leases: Leases
    sampler: str
    search_end: float = math.inf  # of one task's turn
    values_are_made_up: bool = False  # then a failed check is not the last word

    @classmethod
    def of(
        cls, pool: Pool, journal: Journal, clock: Clock, progress: Progress, sampler: str = OURS
    ) -> "Services":
        families = Families(journal.database)
        leases = Leases(journal, partial(_commit_soon, journal))
        return cls(
            pool,
            journal,
            clock,
            progress,
            Dispatcher(lambda: pool.builders),
            families,
            leases,
            sampler,
        )

    @property
    def may_search(self) -> bool:
        return bool(self.clock.search_seconds_left) and time.monotonic() < self.search_end

    def for_turn(self, share: float) -> "Services":
        """For a task that starts now, and may take this share of the search time that is left."""
        now = time.monotonic()
        left = min(self.clock.search_seconds_left, self.search_end - now)
        return replace(self, search_end=now + share * left)

    def record(self, task_id: int, trial: TrialRecord) -> int:
        self.progress.trials += 1
        return self.journal.add_trial(task_id, trial)

    def record_soon(self, task_id: int, trial: TrialRecord) -> None:
        """With others that end about now."""
        self.progress.trials += 1
        if self.journal.queue_trial(task_id, trial) % _RETRY_TRIALS == 1:
            _commit_soon(self.journal)


def _commit_soon(journal: Journal) -> None:
    asyncio.get_running_loop().call_later(_COMMIT_SECONDS, journal.try_to_commit)
