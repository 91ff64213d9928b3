"""A graph's miss: counted, defined if it is new, and with the sizes of its untuned calls."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from tunesmith.lookup.outbox import outbox, program_name
from tunesmith.space.ranges import SizeRange, Sizes, octaves
from tunesmith.storage.misses import Sighting

if TYPE_CHECKING:
    from tunesmith.compiler.compilation import Compilation
    from tunesmith.compiler.dynamic import DynamicSizes

_MOST_OCTAVES = 64


def sighting_of(compilation: "Compilation", key: str) -> Sighting:
    return Sighting(compilation.target, key, "graph", compilation.name, program_name())


def recording(compilation: "Compilation", url: sa.URL, *, is_new: bool) -> Callable[[Any], Any]:
    """What records a graph with no plan, once stock has compiled it."""
    seen, define = sighting_of(compilation, compilation.key), None
    sizes = compilation.sizes if compilation.is_dynamic and not compilation.is_exported else None
    seen = replace(seen, measured=sizes.measured) if sizes else seen
    if is_new:
        from tunesmith.pending.defining import prepare_definition

        define = prepare_definition(compilation)

    def finish(stock: Any) -> Any:
        points = [sizes.hints] if sizes else []
        outbox.post(url, replace(seen, sizes=points, definition=define() if define else None))
        if sizes is None:
            return stock
        return _watching(stock, sizes, MissedSizes(url, replace(seen, count=0), sizes.measured))

    return finish


class MissedSizes:
    """Posts the first call in each power of two, and those that widen the range."""

    def __init__(self, url: sa.URL, seen: Sighting, measured: int) -> None:
        self._url, self._seen, self._measured = url, replace(seen, measured=measured), measured
        self._octaves: set[Sizes] = set()
        self._range: SizeRange | None = None

    def record(self, point: Sizes) -> None:
        sizes = point[: self._measured]
        is_new = octaves(sizes) not in self._octaves and len(self._octaves) < _MOST_OCTAVES
        if is_new or not (self._range and sizes in self._range):
            self._octaves.add(octaves(sizes))
            self._range = self._range.including(sizes) if self._range else SizeRange.at(sizes)
            outbox.post(self._url, replace(self._seen, sizes=[point]))
            self._seen = replace(self._seen, count=0)


def _watching(stock: Any, sizes: "DynamicSizes", missed: MissedSizes) -> Any:
    from tunesmith.compiler.dynamic import REMEMBERED_SIZES

    of_call, record = sizes.reader, functools.lru_cache(REMEMBERED_SIZES)(missed.record)

    @functools.wraps(stock)
    def watched(*args: Any) -> Any:
        point = of_call(args)
        if type(sum(point)) is int:  # DDP calls each piece once with symbols
            record(point)
        return stock(*args)

    return watched
