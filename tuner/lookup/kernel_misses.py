"""Recording the launches of handwritten kernels that no plan was tuned for."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from tunesmith.handwritten.kernel import Kernel
from tunesmith.handwritten.site import Site
from tunesmith.lookup.outbox import outbox, program_name
from tunesmith.space.ranges import Sizes, octaves
from tunesmith.storage import misses

_ALL_SIZES = 16  # of one key, each is recorded; after that, the first in each power of two


class KernelMisses:
    def __init__(self) -> None:
        self._recorded: dict[tuple[str, str], set[Sizes]] = defaultdict(set)

    def record(
        self,
        url: sa.URL,
        kernel: Kernel,
        site: Site,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> None:
        """The launch does not wait for the database, so each is defined, new or not."""
        from tunesmith.pending.launches import launch_definition

        recorded = self._recorded[site.target.key, site.plan_key]
        is_enough = len(recorded) >= _ALL_SIZES and octaves(site.point) in map(octaves, recorded)
        if is_enough or site.point in recorded:
            return
        recorded.add(site.point)
        definition = launch_definition(kernel, args, kwargs)
        outbox.post(url, sighting_of(site, program_name(), 1, definition))


def sighting_of(
    site: Site, workload: str, count: int, definition: misses.Definition | None
) -> misses.Sighting:
    label = " ".join([site.name, *(f"{name}={value}" for name, value in site.key.items())])
    sizes = [site.point] if site.point else []
    return misses.Sighting(
        site.target, site.miss_key, "kernel", label, workload, count, sizes, definition
    )
