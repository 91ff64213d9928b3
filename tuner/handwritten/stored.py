"""Handwritten kernels in the database: reading their plans, and making records of them."""

from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tunesmith.digest import digest
from tunesmith.errors import TunesmithError
from tunesmith.handwritten.plan import KERNEL, KernelPlan
from tunesmith.storage import queries
from tunesmith.storage.database import Database
from tunesmith.storage.records import PlanRecord

if TYPE_CHECKING:
    from tunesmith.handwritten.site import Site


@dataclass(frozen=True)
class DescribedTarget:
    description: dict[str, Any]

    @property
    def key(self) -> str:
        return digest(self.description)

    def to_json(self) -> dict[str, Any]:
        return self.description


@dataclass(frozen=True)
class StoredKernel:
    record: PlanRecord
    target: dict[str, Any]
    plan: KernelPlan


def kernel_plan(choices: object) -> KernelPlan | None:
    """None for a graph's, or a damaged one."""
    with suppress(ValueError):
        return KernelPlan.from_json(choices)
    return None


def kernel_plans(database: Database, name: str | None = None) -> list[StoredKernel]:
    """The plans in force on every target, the newest first."""
    return [
        StoredKernel(record, target, plan)
        for record, target in queries.plans_in_force(database, name, KERNEL)
        if (plan := kernel_plan(record.choices))
    ]


def decided_kernels(database: Database, name: str | None) -> list[StoredKernel]:
    """Those that have a winner, of this name or of any. Raises TunesmithError if none has."""
    found = [each for each in kernel_plans(database) if any(e.configs for e in each.plan.entries)]
    if named := [each for each in found if name in (None, each.record.label)]:
        return named
    which = "Triton kernel" if name is None else f"kernel named {name}"
    others = ", ".join(sorted({each.record.label for each in found}))
    advice = f"These have: {others}" if others else "Run `tunesmith tune SCRIPT`"
    raise TunesmithError(f"No {which} has a decision in {database.name}. {advice}.")


def current_plan(database: Database, site: "Site") -> KernelPlan:
    record = queries.current_plan(database, site.target.key, site.plan_key)
    return plan_of(site, record and record.choices)


def plan_of(site: "Site", choices: object) -> KernelPlan:
    """An empty one if it has none, or a damaged one."""
    return kernel_plan(choices) or KernelPlan(site.key, site.dtypes, site.identity)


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
