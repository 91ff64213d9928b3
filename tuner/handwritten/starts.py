"""Imported configurations, which a kernel's search tries first."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from tunesmith.digest import digest
from tunesmith.handwritten.stored import DescribedTarget
from tunesmith.space.ranges import SizeRange
from tunesmith.space.variant import Value
from tunesmith.storage import queries
from tunesmith.storage.database import Database
from tunesmith.storage.journal import add_tasks
from tunesmith.storage.records import TaskRecord

if TYPE_CHECKING:
    from tunesmith.handwritten.site import Site

START = "start"  # the kind of task that holds an imported configuration
ANY_KERNEL = "*"
_ANY_TARGET = DescribedTarget({"device": "any"})  # a start is a hint, and holds no measurement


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


def starts_for(
    database: Database, site: "Site", axes: Collection[str]
) -> Iterator[dict[str, Value]]:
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
