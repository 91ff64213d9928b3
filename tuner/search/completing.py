"""Searching a space whose points must be completed, as a structure is by its launches."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from tunesmith.search.nested import Screen
from tunesmith.search.study import Search
from tunesmith.space.space import Space
from tunesmith.space.variant import Variant

# None if the point fails. It may give another point's variant, where the two are the same code.
Complete = Callable[[Variant], Awaitable[Variant | None]]


class OutOfTime(Exception):
    """Half completed, a point would lose unfairly, so it is left for the next run."""


class CompletingSearch:
    """`stock` is the point that changes nothing. Completed, it is what the others must beat."""

    def __init__(
        self,
        history: Mapping[Variant, float | None],
        stock: Variant,
        complete: Complete,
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
        known = {variant.outer: result for variant, result in self._results.items()}
        # First and alone, so that the points which turn out to change nothing are known as it.
        self.stock = await self._completed(self.stock) or self.stock
        known[self.stock.outer] = await self._result(self.stock) if self.stock.inner else 1.0
        study = Search(space, known, [seed.outer for seed in seeds])
        if self.is_finished:
            await self._run_study(study, self._try)
        self.is_finished &= study.is_finished

    def ranking(self) -> list[tuple[Variant, float]]:
        """The variants that worked, fastest first."""
        timed = [(v, result) for v, result in self._results.items() if result and v != self.stock]
        return sorted(timed, key=lambda entry: entry[1])

    async def _try(self, point: Variant) -> float | None:
        variant = await self._completed(point)
        if variant == self.stock:
            return self._results.get(variant, 1.0)
        return await self._result(variant) if variant else None

    async def _completed(self, point: Variant) -> Variant | None:
        try:
            return await self._complete(point)
        except OutOfTime:
            self.is_finished = False
            return None

    async def _result(self, variant: Variant) -> float | None:
        if variant not in self._results:
            self._results[variant] = await self._screen(variant)
        return self._results[variant]
