"""Handwritten kernels in the database: their plans by name, revoking, and starting points."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from tunesmith.digest import digest
from tunesmith.handwritten.plan import KernelPlan
from tunesmith.space.ranges import SizeRange
from tunesmith.space.variant import Value
from tunesmith.storage import queries
from tunesmith.storage.database import Database
from tunesmith.storage.journal import add_task
from tunesmith.storage.records import PlanRecord, Target, TaskRecord

if TYPE_CHECKING:
    from tunesmith.handwritten.site import Site

START = "start"  # the kind of task that holds an imported configuration
ANY_KERNEL = "*"
_MOST_STARTS = 4  # for one task


@dataclass(frozen=True)
class StoredKernel:
    record: PlanRecord
    target: dict[str, Any]
    plan: KernelPlan


def kernel_plans(database: Database, name: str | None = None) -> list[StoredKernel]:
    """The plans in force on every target, the newest first."""
    found = []
    for record, target in queries.plans_in_force(database, name):
        with suppress(ValueError):  # a graph's, or damaged
            found.append(StoredKernel(record, target, KernelPlan.from_json(record.choices)))
    return found


def current_plan(database: Database, site: "Site") -> KernelPlan:
    """An empty one if it has none, or a damaged one."""
    with suppress(ValueError):
        if record := queries.current_plan(database, site.target.key, site.plan_key):
            return KernelPlan.from_json(record.choices)
    return KernelPlan(site.key, site.dtypes, site.identity)


def plan_record(key: str, name: str, plan: KernelPlan) -> PlanRecord:
    timed = [entry for entry in plan.entries if entry.seconds and entry.stock_seconds]
    return PlanRecord(
        key,
        name,
        plan.to_json(),
        searched="all" if all(entry.searched for entry in plan.entries) else None,
        seconds=sum(entry.seconds[0] for entry in timed) or None,
        stock_seconds=sum(entry.stock_seconds or 0 for entry in timed) or None,
    )


def add_start(
    database: Database,
    target: Target,
    name: str,
    sizes: Mapping[str, int],
    params: Mapping[str, Value],
) -> None:
    """Have searches of the kernel of this name try `params` first, at sizes near these."""
    record = TaskRecord(digest(START, name, sizes, params), START, name, dict(params))
    add_task(database, target, replace(record, sizes=dict(sizes)))


def starts(database: Database, name: str, sizes: Mapping[str, int]) -> list[dict[str, Value]]:
    def gap(start: TaskRecord) -> float:
        theirs = start.sizes or {}
        shared = [each for each in sizes if type(theirs.get(each)) is int]
        here, there = (tuple(given[each] for each in shared) for given in (sizes, theirs))
        return SizeRange.at(there).gap_to(here)

    stored = queries.tasks_named(database, START, [name, ANY_KERNEL])
    valid = [
        start
        for start in stored
        if isinstance(start.definition, dict)
        and all(isinstance(value, Value) for value in start.definition.values())
    ]
    return [start.definition for start in sorted(valid, key=gap)[:_MOST_STARTS]]
