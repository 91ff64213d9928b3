"""Choosing, at each call of a dynamic graph, between stock's code and a plan's.

Stock's code alone sets Dynamo's guards, so the program recompiles exactly as it would without us.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tunesmith.compiler.constraint import Constraint
from tunesmith.compiler.dynamic import REMEMBERED_SIZES, DynamicSizes
from tunesmith.compiler.piece import Piece
from tunesmith.graph.symbolic import Point
from tunesmith.space.ranges import SizeRange


@dataclass(frozen=True)
class Route:
    won: SizeRange
    assumed: Constraint  # what its code needs, beyond lying in that range
    compiled: Callable[..., Any]


def dispatching(
    stock: Callable[..., Any],
    routes: Sequence[Route],
    sizes: DynamicSizes,
    seen: Sequence[SizeRange],
    record_miss: Callable[[Point], None],
) -> Callable[..., Any]:
    if isinstance(stock, Piece):
        stock.dispatch = dispatching(stock.stock, routes, sizes, seen, record_miss)
        return stock
    of_call = sizes.reader

    @functools.lru_cache(maxsize=REMEMBERED_SIZES)
    def code_for(point: Point) -> Callable[..., Any]:
        for route in routes:
            if point in route.won and route.assumed.holds(point):
                return route.compiled
        if not any(point in each for each in seen):
            record_miss(point)
        return stock

    @functools.wraps(stock)
    def dispatch(*args: Any) -> Any:
        return code_for(of_call(args))(*args)

    return dispatch
