"""Withdrawing a kernel's decisions. Runners-up take over, and no search returns to them."""

from dataclasses import dataclass, replace
from typing import Any

from tunesmith.handwritten.stored import (
    DescribedTarget,
    StoredKernel,
    decided_kernels,
    kernel_plan,
    plan_record,
)
from tunesmith.space.variant import Variant
from tunesmith.storage.database import Database
from tunesmith.storage.journal import Journal
from tunesmith.storage.records import PlanRecord


@dataclass(frozen=True)
class Revocation:
    kernel: str
    key: dict[str, Any]
    revoked: str
    now: str | None  # None if stock's choice, or the default, takes over

    def __str__(self) -> str:
        key = "".join(f" {name}={value}" for name, value in self.key.items())
        return f"{self.kernel}{key}: revoked {self.revoked}; {self.now or 'stock'} takes over"


def revoke_kernel(database: Database, name: str) -> list[Revocation]:
    """The winner of each key and size, on every target."""
    named = decided_kernels(database, name)
    journal, done = Journal(database, f"revoke {name}"), []
    for stored in named:
        winners = {entry.configs[0] for entry in stored.plan.entries if entry.configs}
        done += revoke_configs(journal, stored, winners)
    journal.end("finished", 0.0)
    return done


def revoke_configs(
    journal: Journal, stored: StoredKernel, configs: set[Variant]
) -> list[Revocation]:
    plan, name, key, done = stored.plan, stored.record.label, stored.record.graph_key, []
    left = plan

    def without(choices: object) -> PlanRecord:
        nonlocal plan, left
        plan = kernel_plan(choices) or plan  # a job may have published since
        left = replace(plan, revoked=plan.revoked | configs).with_entries([])
        return plan_record(key, name, left)

    journal.amend(DescribedTarget(stored.target), key, without)
    for before, after in zip(plan.entries, left.entries, strict=True):
        if before.configs[:1] != after.configs[:1]:
            place, now = {**before.sizes, **plan.key}, next(map(str, after.configs), None)
            done.append(Revocation(name, place, str(before.configs[0]), now))
    return done
