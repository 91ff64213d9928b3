"""Choosing among the untried points of one branch, by expected improvement for its cost."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tunesmith.search.family import Family
from tunesmith.search.features import Sizes
from tunesmith.search.grid import Floats, Point, around, can_list, first_points, holds
from tunesmith.search.surrogate import POWER
from tunesmith.space.space import Branch
from tunesmith.space.variant import Value

_THRIFT = 0.7  # the power of a build's cost by which an improvement is divided
_DOUBT_IN_STEPS = 2.0  # in choosing a start that nobody gave


@dataclass(frozen=True)
class Member:
    """A task as its family knows it."""

    family: Family = field(default_factory=Family)
    name: Hashable = None
    sizes: Sizes = field(default_factory=dict)
    binaries: str | None = None  # equal for members that can run each other's builds


class Choice(NamedTuple):
    point: Point
    gain: float  # the most that any one trial is expected to save, as a share of the best time


class Explorer:
    """It never chooses a point that has been taken, whether pending, done or failed."""

    def __init__(self, branch: Branch, member: Member, luck: np.random.Generator) -> None:
        self._branch = branch
        self._member = member
        self._luck = luck
        self._commons = member.family.commons(branch)
        self._grid = grid = self._commons.grid
        self._taken: set[int] = set()
        self._legal = {grid.number(point) for point in first_points(branch, luck)}
        self._open = np.zeros(len(grid), bool)
        self._open[list(self._legal)] = True
        self._is_listed = can_list(branch)
        self.model = self._commons.enrol(member.name, member.sizes)
        self._built = self._commons.built.setdefault(member.binaries, []) if member.binaries else []
        self._built_seen = 0
        self._choice: tuple[int, Choice | None] | None = None  # and the news that it knew of

    @property
    def axes(self) -> Iterable[str]:
        return self._branch.axes.keys()

    @property
    def has_relatives(self) -> bool:
        """With results, or soon to have some."""
        return any(len(model) for model in self._commons.models.values() if model is not self.model)

    def is_taken(self, point: Point) -> bool:
        return self._grid.number(point) in self._taken

    def take(self, point: Point) -> None:
        if (number := self._close(point)) not in self._built and self._member.binaries:
            self._built.append(number)
        self.model.take(number)

    def observe(self, point: Point, time: float | None, build_seconds: float | None = None) -> None:
        is_best = time is not None and time < self.model.best
        self.model.observe(self._close(point), time, build_seconds)
        self._commons.changes += 1
        if is_best and not self._is_listed:
            for neighbour in around(self._branch, point):
                self._admit(self._grid.number(neighbour))

    def next_built(self) -> Point | None:
        """One that another member has had built. Timing it costs next to nothing."""
        while self._built_seen < len(self._built):
            number = self._built[self._built_seen]
            point = self._grid.points[number]
            if number not in self._legal and not self._is_listed and holds(self._branch, point):
                self._admit(number)
            if number in self._legal and number not in self._taken:
                return point
            self._built_seen += 1
        return None

    def nearest_start(self, having: set[tuple[str, Value]] | None = None) -> Point | None:
        """The nearest untried point, of those that have one of these settings."""
        grid, allowed = self._grid, self._caught_up()
        if having is not None:
            rows = {
                axis.name: (axis, row) for axis, row in zip(grid.axes, grid.places, strict=True)
            }
            matches = [rows[name][1] == rows[name][0].place(value) for name, value in having]
            allowed = allowed & np.any(matches, axis=0)
        if not allowed.any():
            return None
        steps = np.zeros(len(grid)) if self._branch.start else _DOUBT_IN_STEPS * self.model.doubt
        for axis, row, value in zip(grid.axes, grid.places, self._branch.origin, strict=True):
            apart = np.abs(row - axis.place(value))
            steps += apart > 0 if axis.role == "method" else apart
        return grid.points[int(np.where(allowed, steps, np.inf).argmin())]

    def any_untried(self) -> Point:
        return self._grid.points[int(self._luck.choice(self._caught_up().nonzero()[0]))]

    def choice(self) -> Choice | None:
        if self._choice is None or self._choice[0] != self._commons.changes:
            self._choice = self._commons.changes, self._choose()
        return self._choice[1]

    def _choose(self) -> Choice | None:
        if not (is_open := self._caught_up()).any():
            return None
        merit, deviation = self.model.forecast(list(self._commons.models.values()))
        worth = _expected_improvement(merit - 1, deviation)
        worth *= is_open
        gain = float(worth.max()) / POWER
        if (log_costs := self.model.log_costs()) is not None:
            worth *= np.exp(-_THRIFT * log_costs)
        best = int(worth.argmax())
        return Choice(self._grid.points[best] if worth[best] else self.any_untried(), gain)

    def _close(self, point: Point) -> int:
        number = self._grid.number(point)
        self._taken.add(number)
        self._caught_up()[number] = False
        self._choice = None
        return number

    def _admit(self, number: int) -> None:
        self._legal.add(number)
        if number < len(self._open):
            self._open[number] = number not in self._taken

    def _caught_up(self) -> NDArray[np.bool_]:
        if new := range(len(self._open), len(self._grid)):
            self._open = np.concatenate([self._open, [number in self._legal for number in new]])
        self.model.catch_up()
        return self._open


def _expected_improvement(lead: Floats, deviation: Floats) -> Floats:
    """By a fit that is within 3% of the normal integral, down to three deviations behind."""
    behind = np.abs(lead / deviation)
    tail = np.exp(-0.919 - behind * (1.19 + 0.375 * behind))
    improvement: Floats = deviation * tail + np.maximum(lead, 0)
    return improvement
