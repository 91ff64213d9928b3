"""Handwritten kernels in the database: their plans by name, revoking, and starting points."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tunesmith.digest import digest
from tunesmith.handwritten.plan import KERNEL, KernelPlan
from tunesmith.space.ranges import SizeRange
from tunesmith.space.variant import Value
from tunesmith.storage import queries
from tunesmith.storage.database import Database
from tunesmith.storage.journal import add_tasks
from tunesmith.storage.records import PlanRecord, TaskRecord

if TYPE_CHECKING:
    from tunesmith.handwritten.site import Site

START = "start"  # the kind of task that holds an imported configuration
ANY_KERNEL = "*"


@dataclass(frozen=True)
class DescribedTarget:
    description: dict[str, Any]

    @property
    def key(self) -> str:
        return digest(self.description)

    def to_json(self) -> dict[str, Any]:
        return self.description


_ANY_TARGET = DescribedTarget({"device": "any"})  # a start is a hint, and holds no measurement


@dataclass(frozen=True)
class StoredKernel:
    record: PlanRecord
    target: dict[str, Any]
    plan: KernelPlan


def kernel_plans(database: Database, name: str | None = None) -> list[StoredKernel]:
    """The plans in force on every target, the newest first."""
    found = []
    for record, target in queries.plans_in_force(database, name, KERNEL):
        with suppress(ValueError):  # damaged
            found.append(StoredKernel(record, target, KernelPlan.from_json(record.choices)))
    return found


def current_plan(database: Database, site: "Site") -> KernelPlan:
    record = queries.current_plan(database, site.target.key, site.plan_key)
    return plan_of(site, record and record.choices)


def plan_of(site: "Site", choices: object) -> KernelPlan:
    """An empty one if it has none, or a damaged one."""
    with suppress(ValueError):
        return KernelPlan.from_json(choices)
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


def add_starts(
    database: Database,
    name: str,
    given: Iterable[tuple[Mapping[str, int], Mapping[str, Value]]],
) -> int:
    """Pairs of sizes, and what a kernel of this name tries first near them. Counts the new."""
    records = [
        TaskRecord(digest(START, name, sizes, params), START, name, params, sizes=dict(sizes))
        for sizes, params in given
    ]
    return add_tasks(database, _ANY_TARGET, records)


def starts(database: Database, site: "Site", axes: Collection[str]) -> Iterator[dict[str, Value]]:
    """Their values on these axes, those imported for the nearest sizes first."""
    sizes = {name: v for name, v in {**site.key, **site.sizes}.items() if type(v) is int}

    def gap(start: TaskRecord) -> float:
        pairs = ((sizes.get(name), size) for name, size in (start.sizes or {}).items())
        return math.prod(
            SizeRange.at((there,)).gap_to((here,))
            for here, there in pairs
            if type(here) is int and type(there) is int
        )

    for start in sorted(queries.tasks_named(database, START, [site.name, ANY_KERNEL]), key=gap):
        params = start.definition
        if not (isinstance(params, dict) and all(isinstance(v, Value) for v in params.values())):
            continue
        if start.label == site.name or params.keys() <= {*axes, "num_warps", "num_stages"}:
            yield {axis: value for axis, value in params.items() if axis in axes}
