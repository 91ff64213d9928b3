"""Keeping the definitions of what a job tuned, which also settles its misses."""

from collections.abc import Iterator

from tunesmith.capture.portions import portions, under_key_in_use
from tunesmith.capture.workload import Workload
from tunesmith.pending.defining import graph_definition
from tunesmith.storage import misses
from tunesmith.storage.database import Database
from tunesmith.storage.misses import Sighting


def keep_definitions(workload: Workload, database: Database) -> None:
    """Of each graph and launch that a lookup would now find. An unfinished one is pending."""
    found = [*_graphs(workload, database), *_launches(workload, database)]
    misses.record(database, [seen for seen, is_finished in found if is_finished], "tuned")
    misses.record(database, [seen for seen, is_finished in found if not is_finished], "pending")


def _graphs(workload: Workload, database: Database) -> Iterator[tuple[Sighting, bool]]:
    for captured in workload.graphs:
        parts = portions(captured, database) if captured.graph else []
        if any(each.stored for each in parts):
            plans = [each.stored for each in parts if each.captured.graph]
            seen, key = captured.seen, under_key_in_use(captured, database).key
            points = [each.point for each in seen.examples.values()] if seen else []
            measured = len(seen.range.low) if seen else 0
            definition, target = graph_definition(captured, measured), captured.target
            kept = Sighting(
                target, key, "graph", captured.name, workload.name, 0, points, definition, measured
            )
            yield kept, all(plan and plan.searched for plan in plans)


def _launches(workload: Workload, database: Database) -> Iterator[tuple[Sighting, bool]]:
    for captured in workload.kernels:
        from tunesmith.handwritten.stored import current_plan
        from tunesmith.lookup.kernel_misses import sighting_of

        site = captured.site
        if entry := current_plan(database, site).at(site.point, site.constants):
            yield sighting_of(site, workload.name, 0, captured.definition), bool(entry.searched)
