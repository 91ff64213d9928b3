"""The points of a branch, numbered, so that the tasks of a family can speak of the same ones."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from tunesmith.space.space import BLOCK_NAME, Branch, is_among
from tunesmith.space.variant import Value, Variant

Point = tuple[Value, ...]  # a value for each axis, in the branch's order
Floats = NDArray[np.float32]
Role = Literal["tile", "warps", "stages", "ordered", "method"]

MOST_LISTED = 20_000  # points, legal or not; of more, a sample stands for the rest
MOST_STEPS = 17
_SAMPLE, _MOST_DRAWS = 2000, 50_000


@dataclass(frozen=True)
class Axis:
    name: str
    role: Role
    values: tuple[Value, ...]  # none for a scale, which any size has a place on

    @classmethod
    def of(cls, name: str, values: tuple[Value, ...]) -> "Axis":
        """Kernels are alike in how they name these. Any other name works too, if slower."""
        if any(isinstance(value, str) for value in values):
            return cls(name, "method", values)
        if all(type(value) is int and value > 0 for value in values):
            if "warps" in name.lower():
                return cls(name, "warps", ())
            if "stages" in name.lower():
                return cls(name, "stages", values)
            if BLOCK_NAME.search(name):
                return cls(name, "tile", ())
        return cls(name, "ordered", values)

    def holds(self, value: Value) -> bool:
        return is_among(value, self.values) if self.values else type(value) is int and value > 0

    def place(self, value: Value) -> float:
        if not self.values:
            return math.log2(int(value))
        return self.values.index(value) * (self._step if self.role == "ordered" else 1)

    @property
    def _step(self) -> float:
        """Along a longer axis, all points would look unrelated."""
        return min(1, MOST_STEPS / len(self.values))


def axes_of(branch: Branch) -> tuple[Axis, ...]:
    return tuple(Axis.of(name, values) for name, values in branch.axes.items())


class Grid:
    """It only grows, so a point keeps its number."""

    def __init__(self, axes: tuple[Axis, ...]) -> None:
        self.axes = axes
        self.points: list[Point] = []
        self._numbers: dict[Point, int] = {}
        self._places: Floats = np.zeros((len(axes), 0), np.float32)

    def __len__(self) -> int:
        return len(self.points)

    def number(self, point: Point) -> int:
        number = self._numbers.setdefault(point, len(self.points))
        if number == len(self.points):
            self.points.append(point)
        return number

    @property
    def places(self) -> Floats:
        """A row for each axis, and a column for each point."""
        if new := self.points[self._places.shape[1] :]:
            block = np.empty((len(self.axes), len(new)), np.float32)
            for at, axis in enumerate(self.axes):
                values = [point[at] for point in new]
                known = {value: axis.place(value) for value in set(values)}
                block[at] = [known[value] for value in values]
            self._places = np.hstack([self._places, block])
        return self._places


def can_list(branch: Branch) -> bool:
    return branch.listed is not None or math.prod(map(len, branch.axes.values())) <= MOST_LISTED


def is_legal(branch: Branch, point: Point) -> bool:
    return branch.is_legal(dict(zip(branch.axes, point, strict=True)))


def first_points(branch: Branch, luck: np.random.Generator) -> list[Point]:
    """All legal points or, where those are too many, the start's neighbours and a sample."""
    if can_list(branch):
        return list(branch.points())
    draws = [luck.integers(len(values), size=_MOST_DRAWS) for values in branch.axes.values()]
    columns = [
        [values[at] for at in drawn]
        for values, drawn in zip(branch.axes.values(), draws, strict=True)
    ]
    sample = (point for point in zip(*columns, strict=True) if is_legal(branch, point))
    return [*around(branch, branch.origin), *itertools.islice(sample, _SAMPLE)]


def around(branch: Branch, centre: Point) -> Iterator[Point]:
    """The legal points that differ from `centre` on one axis, or by one step on each of two."""
    axes = list(branch.axes.values())
    changes = [{at: value} for at, values in enumerate(axes) for value in values]
    steps = [
        (at, values[place])
        for at, values in enumerate(axes)
        for place in (values.index(centre[at]) - 1, values.index(centre[at]) + 1)
        if 0 <= place < len(values)
    ]
    changes += [dict(pair) for pair in itertools.combinations(steps, 2)]
    points = (tuple(change.get(at, old) for at, old in enumerate(centre)) for change in changes)
    return (point for point in points if is_legal(branch, point))


def holds(branch: Branch, point: Point) -> bool:
    return branch.variant_at(point) in branch


def point_of(branch: Branch, variant: Variant) -> Point:
    params = variant.params
    return tuple(params[axis] for axis in branch.axes)
