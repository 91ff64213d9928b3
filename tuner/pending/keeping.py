"""Keeping the definitions of what a job tuned, which also settles its misses."""

from collections.abc import Iterator

from tunesmith.capture.portions import portions, under_key_in_use
from tunesmith.capture.workload import Workload
from tunesmith.pending.defining import graph_definition
from tunesmith.storage import misses
from tunesmith.storage.database import Database
from tunesmith.storage.misses import Sighting


def keep_definitions(workload: Workload, database: Database) -> None:
    """Of each graph and launch that a lookup would now find."""
    tuned = [*_graphs(workload, database), *_launches(workload, database)]
    misses.record(database, tuned, "tuned")


def _graphs(workload: Workload, database: Database) -> Iterator[Sighting]:
    for captured in workload.graphs:
        if captured.graph and any(each.stored for each in portions(captured, database)):
            seen, key = captured.seen, under_key_in_use(captured, database).key
            points = [each.point for each in seen.examples.values()] if seen else []
            definition = graph_definition(captured, len(seen.range.low) if seen else 0)
            target, name = captured.target, captured.name
            yield Sighting(target, key, "graph", name, workload.name, 0, points, definition)


def _launches(workload: Workload, database: Database) -> Iterator[Sighting]:
    for captured in workload.kernels:
        from tunesmith.handwritten.stored import current_plan
        from tunesmith.lookup.kernel_misses import sighting_of

        site = captured.site
        if current_plan(database, site).at(site.point, site.constants):
            yield sighting_of(site, workload.name, 0, captured.definition)
