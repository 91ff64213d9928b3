"""Searching a space whose points must be completed, as a structure is by its launches."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

from tunesmith.search.search import Screen, Screened, Search, fastest_first
from tunesmith.space.space import Space
from tunesmith.space.variant import Variant


class Completed(NamedTuple):
    variant: Variant | None  # it may be another point's, where the two are the same code
    is_provisional: bool = False  # more time would have done better


class CompletingSearch:
    """`stock` is the point that changes nothing. Completed, it is what the others must beat."""

    def __init__(
        self,
        history: Mapping[Variant, float | None],
        stock: Variant,
        complete: Callable[[Variant], Awaitable[Completed]],
        screen: Screen,
        run_study: Callable[[Search, Screen], Awaitable[None]],
    ) -> None:
        self._results = dict(history)
        self._complete = complete
        self._screen = screen
        self._run_study = run_study
        self.stock = stock
        self.is_finished = True

    async def run(self, space: Space, seeds: Sequence[Variant] = ()) -> None:
        # A point with inner choices is completed again, as those may have been provisional.
        known = {v: result for v, result in self._results.items() if not v.inner}
        # First and alone, so that the points which turn out to change nothing are known as it.
        self.stock = await self._completed(self.stock) or self.stock
        known[self.stock.outer] = await self._result(self.stock)
        study = Search(space, known, [seed.outer for seed in seeds])
        await self._run_study(study, self._try)
        self.is_finished &= study.is_finished

    def ranking(self) -> list[tuple[Variant, float]]:
        stock = self.stock.outer
        return fastest_first({v: result for v, result in self._results.items() if v.outer != stock})

    async def _try(self, point: Variant) -> Screened:
        variant = await self._completed(point)
        return Screened(await self._result(variant) if variant else None)

    async def _completed(self, point: Variant) -> Variant | None:
        variant, is_provisional = await self._complete(point)
        self.is_finished &= not is_provisional
        return variant

    async def _result(self, variant: Variant) -> float | None:
        if variant == self.stock and not variant.inner:
            return 1.0  # it is the baseline
        if variant not in self._results:
            self._results[variant] = (await self._screen(variant)).result
        return self._results[variant]
