"""The families of a job's tasks, each begun with what the database knows of its nearest members."""

import math
from contextlib import suppress

from tunesmith.coordinator.task import Task
from tunesmith.search.explorer import Member
from tunesmith.search.family import Family, Relative
from tunesmith.search.features import distance
from tunesmith.space.variant import Variant
from tunesmith.storage import queries
from tunesmith.storage.database import Database
from tunesmith.storage.errors import StorageError
from tunesmith.workers.recent import Recent

_KEPT = 4  # families, of up to hundreds of megabytes; one that is needed again is read again
_RECALLED = 12  # tasks


class Families:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._families: Recent[Family] = Recent(_KEPT)

    def member(self, task: Task, task_id: int) -> Member:
        sizes = task.record.sizes or {}
        if (name := task.record.family or task.binaries) is None:
            return Member(sizes=sizes)
        family = self._families.get((task.target.key, name))
        if family is None:
            family = Family()
            with suppress(StorageError):  # the next write reports a database that is down
                family = Family(self._relatives(name, task, task_id))
            self._families.put((task.target.key, name), family)
        return Member(family, task_id, sizes, task.binaries)

    def _relatives(self, family: str, task: Task, task_id: int) -> tuple[Relative, ...]:
        """On any model and version of the same kind of device. Damaged ones are no prior."""
        stored = queries.tried_in_family(self._database, family, task.target.device)
        known = {each: sizes for each, sizes in stored.items() if _are_sizes(sizes)}
        known.pop(task_id, None)
        nearest = sorted(known, key=lambda each: distance(task.record.sizes or {}, known[each]))
        results: dict[int, dict[Variant, float | None]] = {each: {} for each in nearest[:_RECALLED]}
        for relative, variant, ratio in queries.ratios_of(self._database, list(results)):
            with suppress(ValueError):
                if ratio is None or 0 < ratio < math.inf:
                    results[relative][Variant.from_json(variant)] = ratio
        return tuple(Relative(each, known[each], results[each]) for each in reversed(results))


def _are_sizes(sizes: object) -> bool:
    return isinstance(sizes, dict) and all(type(size) is int for size in sizes.values())
