"""What every stage of a job works with."""

import math
import time
from dataclasses import dataclass, replace

from tunesmith.coordinator.clock import Clock
from tunesmith.report.progress import Progress
from tunesmith.storage.journal import Journal
from tunesmith.storage.records import TrialRecord
from tunesmith.workers.pool import Pool


@dataclass(frozen=True)
class Services:
    pool: Pool
    journal: Journal
    clock: Clock
    progress: Progress
    search_end: float = math.inf  # of one task's turn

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
