"""The search of one space: which variant to try next, and what that may gain."""

from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

from tunesmith.search.branch import FIRST_GAIN, BranchSearch, Manner, Offer
from tunesmith.search.grid import Point, point_of
from tunesmith.space.space import Space
from tunesmith.space.variant import Variant


class Screened(NamedTuple):
    result: float | None  # its time over stock's, or None if it failed
    build_seconds: float | None = None


Screen = Callable[[Variant], Awaitable[Screened]]


class Search:
    """It is rebuilt from a task's stored results. `seeds` are tried first, if they are legal."""

    def __init__(
        self,
        space: Space,
        history: Mapping[Variant, float | None],
        seeds: Sequence[Variant] = (),
        manner: Manner | None = None,
    ) -> None:
        self.manner = manner = manner or Manner()
        self._branches = {b.name: BranchSearch(b, manner) for b in space.branches}
        self._seeds = deque(seed for seed in seeds if seed in space)
        self._results: dict[Variant, float | None] = {}
        self._pending: set[Variant] = set()
        self._best = 1.0
        for variant, result in history.items():
            if not variant.inner and variant in space:
                search = self._branches[variant.name]
                search.take(point_of(search.branch, variant))
                self.tell(variant, result)

    def offer(self) -> Offer | None:
        """None if nothing is worth trying until a pending trial is told, or at all."""
        found = self._next()
        return found[1] if found else None

    def ask(self) -> Variant | None:
        if (found := self._next()) is None:
            return None
        search, offer = found
        return self._begin(search, search.take(offer.point))

    def ask_built(self) -> Variant | None:
        """One that another task has had built, and that this one has not tried."""
        for search in self._branches.values():
            if (point := search.take_built()) is not None:
                return self._begin(search, point)
        return None

    def tell(
        self, variant: Variant, result: float | None, build_seconds: float | None = None
    ) -> None:
        search = self._branches[variant.name]
        search.tell(point_of(search.branch, variant), result, build_seconds)
        self._pending.discard(variant)
        self._results[variant] = result
        self._best = min(self._best, result or 1.0)

    @property
    def is_finished(self) -> bool:
        return not self._pending and self._next() is None

    def ranking(self) -> list[tuple[Variant, float]]:
        return fastest_first(self._results)

    def _begin(self, search: BranchSearch, point: Point) -> Variant:
        variant = search.branch.variant_at(point)
        self._pending.add(variant)
        return variant

    def _next(self) -> tuple[BranchSearch, Offer] | None:
        while self._seeds:
            search = self._branches[self._seeds[0].name]
            point = point_of(search.branch, self._seeds[0])
            if not search.explorer.is_taken(point):
                return search, Offer(FIRST_GAIN, point)
            self._seeds.popleft()
        offers = [(search, search.offer(self._best)) for search in self._branches.values()]
        made = [(search, offer) for search, offer in offers if offer]
        return max(made, key=lambda entry: entry[1].gain, default=None)


def fastest_first(results: Mapping[Variant, float | None]) -> list[tuple[Variant, float]]:
    """Of the variants that worked."""
    timed = [(variant, result) for variant, result in results.items() if result is not None]
    return sorted(timed, key=lambda entry: entry[1])
