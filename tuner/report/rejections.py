"""The variants of a task that failed, and why."""

from tunesmith.report.result import Rejection
from tunesmith.space.variant import STOCK, name_of
from tunesmith.storage import queries
from tunesmith.storage.database import Database


def rejections_in(database: Database, task_id: int) -> list[Rejection]:
    rejected = {
        name: Rejection(name, trial.status, trial.reason)
        for trial in queries.trials_of(database, task_id)
        if trial.status != "ok" and (name := name_of(trial.variant)) != STOCK.name
    }
    return [*rejected.values()]
