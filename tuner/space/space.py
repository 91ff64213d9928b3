"""A space is a choice between branches, each a grid of axes with its illegal points taken out."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tunesmith.digest import digest
from tunesmith.space.variant import Value, Variant

BLOCK_NAME = re.compile(r"(?i:block|tile)|^B[A-Z]{1,2}$")  # as kernels name a tile's sides
MOST_VALUES = 1024  # of one axis that a user gives; published kernels have tens


def values_in(given: object) -> list[Any]:
    """Of an axis that a user gives, or none if it is no list. It stops just past the limit."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        return []
    return list(itertools.islice(given, MOST_VALUES + 1))


@dataclass(frozen=True)
class Branch:
    name: str
    axes: Mapping[str, tuple[Value, ...]] = field(default_factory=dict)  # near values, near times
    is_legal: Callable[[Mapping[str, Value]], bool] = lambda _: True
    version: str = ""
    start: Mapping[str, Value] = field(default_factory=dict)  # default: the middle of each axis
    is_ordered: bool = True  # if not, each value is a method of its own, and none is near another
    listed: tuple[tuple[Value, ...], ...] | None = None  # the legal points, if they are at hand

    def __iter__(self) -> Iterator[Variant]:
        return map(self.variant_at, self.points())

    def points(self) -> Iterator[tuple[Value, ...]]:
        """The legal ones, each as a value for every axis."""
        if self.listed is not None:
            return iter(self.listed)
        every = itertools.product(*self.axes.values())
        return (point for point in every if self.is_legal(dict(zip(self.axes, point, strict=True))))

    def variant_at(self, point: tuple[Value, ...]) -> Variant:
        return Variant.of(self.name, dict(zip(self.axes, point, strict=True)), self.version)

    def __contains__(self, variant: Variant) -> bool:
        params = variant.params
        return (
            (variant.name, variant.version) == (self.name, self.version)
            and params.keys() == self.axes.keys()
            and all(is_among(value, self.axes[axis]) for axis, value in params.items())
            and self.is_legal(params)
        )

    @property
    def origin(self) -> tuple[Value, ...]:
        """Its start on every axis."""
        return tuple(v[_place(v, self.start.get(axis))] for axis, v in self.axes.items())


def is_among(value: Value, values: tuple[Value, ...]) -> bool:
    return any(type(value) is type(known) and value == known for known in values)


def _place(values: tuple[Value, ...], value: Value | None) -> int:
    return values.index(value) if value in values else (len(values) - 1) // 2


@dataclass(frozen=True)
class Space:
    """The alternatives to stock. Stock itself is the baseline, and in no space."""

    branches: tuple[Branch, ...]
    # For a variant, the space of each site that it emits, by key.
    within: Callable[[Variant], Mapping[str, "Space"]] = lambda _: {}

    def __iter__(self) -> Iterator[Variant]:
        return itertools.chain.from_iterable(self.branches)

    def __contains__(self, variant: Variant) -> bool:
        if not any(variant in branch for branch in self.branches):
            return False
        return all(
            inner in self.within(variant.outer).get(site, ()) for site, inner in variant.inner
        )

    def __bool__(self) -> bool:
        return next(iter(self), None) is not None

    @property
    def key(self) -> str:
        return digest([(branch.name, branch.version, branch.axes) for branch in self.branches])
