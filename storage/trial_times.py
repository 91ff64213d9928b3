"""Where stored trials of given times lie, for a merge. No index in the database says."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from tunesmith.storage.schema import trials

_ENDS = sa.select(trials.c.created, sa.func.min(trials.c.id), sa.func.max(trials.c.id))
_OF_A_RUN = _ENDS.where(trials.c.run_id == sa.bindparam("run")).group_by(trials.c.created)


class TrialTimes:
    """A run's are read once, and kept while more of it are to come."""

    def __init__(self, connection: sa.Connection, last_to_come: Mapping[Any, int]) -> None:
        """`last_to_come` has the source's id of each run's last trial."""
        self._connection, self._last_to_come = connection, last_to_come
        self._runs: dict[int, dict[datetime, list[int]]] = {}

    def around(self, batch: Sequence[Mapping[str, Any]]) -> sa.ColumnElement[bool]:
        """A range of ids that has every stored trial with the run and time of one of these."""
        for run in {row["run_id"] for row in batch} - self._runs.keys():
            rows = self._connection.execute(_OF_A_RUN, {"run": run})
            self._runs[run] = {created: ends for created, *ends in rows}
        ids = [end for row in batch for end in self._runs[row["run_id"]].get(row["created"], ())]
        for run in [run for run in self._runs if self._last_to_come[run] <= batch[-1]["id"]]:
            del self._runs[run]
        return trials.c.id.between(min(ids), max(ids)) if ids else sa.false()
