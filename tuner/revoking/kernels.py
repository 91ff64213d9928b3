"""Which configurations of handwritten kernels a decision or a run put in force."""

from collections.abc import Iterator

from tunesmith.handwritten.plan import Entry, KernelPlan
from tunesmith.handwritten.stored import DescribedTarget, StoredKernel, kernel_plan, kernel_plans
from tunesmith.space.variant import Variant
from tunesmith.storage import queries
from tunesmith.storage.database import Database
from tunesmith.storage.provenance import Publication

Configs = tuple[StoredKernel, set[Variant]]


def decisions_of(
    database: Database, target_key: str, plan: KernelPlan
) -> list[tuple[Entry, int | None]]:
    """The entries that have a winner, each with its decision's id. A snapshot has none."""
    decided = [entry for entry in plan.entries if entry.configs]
    ids = queries.latest_decisions(database, target_key, [each.task or "" for each in decided])
    return [(entry, ids.get(entry.task or "")) for entry in decided]


def of_decision(database: Database, number: int) -> Iterator[Configs]:
    for stored in kernel_plans(database):
        decided = decisions_of(database, DescribedTarget(stored.target).key, stored.plan)
        if configs := {entry.configs[0] for entry, its in decided if its == number}:
            yield stored, configs


def of_run(database: Database, published: list[Publication]) -> Iterator[Configs]:
    added = {}
    for each in published:
        if plan := kernel_plan(each.choices):
            before = kernel_plan(each.choices_before)
            new = (entry for entry in plan.entries if not (before and entry in before.entries))
            added[each.place] = {config for entry in new for config in entry.configs[:1]}
    for stored in kernel_plans(database) if added else ():
        place = stored.record.graph_key, DescribedTarget(stored.target).key
        if configs := added.get(place, set()) - stored.plan.revoked:
            yield stored, configs
