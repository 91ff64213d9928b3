"""What every stage of a job works with."""

from dataclasses import dataclass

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

    def record(self, task_id: int, trial: TrialRecord) -> int:
        self.progress.trials += 1
        return self.journal.add_trial(task_id, trial)
