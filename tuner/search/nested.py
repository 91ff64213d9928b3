"""Searching a space, and then the spaces within its leaders: a rule's output is tunable too."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from tunesmith.search.branch import Manner
from tunesmith.search.explorer import Member
from tunesmith.search.search import Screen, Screened, Search, fastest_first
from tunesmith.space.space import Space
from tunesmith.space.variant import STOCK, Variant

Place = Callable[[Variant], Variant]  # from a variant of an inner site to the whole one

_LEADERS = 2  # branches whose inner sites are searched
_WITHIN_REACH = 1.5  # of the best; an inner choice rarely makes up for more
_PRICE_OF_DEPTH = 1.03  # an inner choice must show a gain that is more than noise


class NestedSearch:
    """A result is a whole variant's time over stock's, or None if it failed.

    `run_study` asks a study for variants, and tells it what the given screen makes of each.
    """

    stock = STOCK

    def __init__(
        self,
        history: Mapping[Variant, float | None],
        screen: Screen,
        run_study: Callable[[Search, Screen], Awaitable[None]],
        manner: Manner,
    ) -> None:
        self._manner = manner
        self._results = dict(history)
        self._screen = screen
        self._run_study = run_study
        self.is_finished = True

    async def run(self, space: Space, seeds: Sequence[Variant] = ()) -> None:
        outer = [seed.outer for seed in seeds]
        await self._search(space, lambda variant: variant, 1.0, self._manner, outer)

    def ranking(self) -> list[tuple[Variant, float]]:
        return fastest_first({variant: self._cost(variant) for variant in self._results})

    def _cost(self, variant: Variant) -> float | None:
        return cost_of(variant, self._results[variant])

    async def _search(
        self, space: Space, place: Place, unit: float, manner: Manner, seeds: Sequence[Variant] = ()
    ) -> tuple[Variant, float] | None:
        """The best variant of this space with its cost. `unit` is the cost without any."""

        def relative(variant: Variant) -> float | None:
            cost = self._cost(place(variant))
            return cost and cost / unit

        async def screen(variant: Variant) -> Screened:
            self._results[place(variant)], build_seconds = await self._screen(place(variant))
            return Screened(relative(variant), build_seconds)

        parts = (part.outer for whole in self._results for _, part in whole.parts())
        history = {part: relative(part) for part in parts if place(part) in self._results}
        study = Search(space, history, seeds, manner)
        await self._run_study(study, screen)
        self.is_finished &= study.is_finished
        found = [(variant, result * unit) for variant, result in study.ranking()]
        if not found or not study.is_finished:
            return next(iter(found), None)
        reach = _WITHIN_REACH * min(unit, found[0][1])
        leaders = {variant.name: (variant, cost) for variant, cost in reversed(found)}
        near = [entry for entry in found if entry in leaders.values() and entry[1] <= reach]
        for variant, cost in [entry for entry in near if space.within(entry[0])][:_LEADERS]:
            for site, inner in space.within(variant).items():
                inside, alone = (
                    partial(_inside, place, variant, site),
                    replace(manner, member=Member()),
                )
                best = await self._search(inner, inside, cost, alone)
                if best and best[1] < cost:
                    variant, cost = variant.with_inner(site, best[0]), best[1]
            found.append((variant, cost))
        return min(found, key=lambda entry: entry[1])


def cost_of(variant: Variant, result: float | None) -> float | None:
    if not (result and variant.inner):
        return result
    return result * _PRICE_OF_DEPTH ** (len(list(variant.parts())) - 1)


def _inside(place: Place, outer: Variant, site: str, variant: Variant) -> Variant:
    return place(outer.with_inner(site, variant))
