"""The space around an author's list of configurations."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from tunesmith.handwritten.configs import (
    OPTIONS,
    STAGES,
    WARPS,
    Scope,
    in_order,
    own_settings,
)
from tunesmith.space.space import BLOCK_NAME, Branch
from tunesmith.space.variant import CONFIG, Value, Variant

_MOST_WARPS = 32  # a block holds at most 1,024 threads
_LEAST_BLOCK = 16  # an axis with no larger value is a count or a switch, unless it is named a block


@dataclass(frozen=True)
class Listed:
    hooks: Mapping[Variant, int]  # the author's pruned list, in its order
    has_loop: bool  # if not, stages change nothing
    # Smaller values of these may fit the captured lengths only, so widening adds none.
    covering: frozenset[str] = frozenset()
    refused: frozenset[Variant] = frozenset()  # others, by the author's pruning
    is_closed: bool = False  # then the list is all

    @property
    def voters(self) -> tuple[Variant, ...]:
        return tuple(self.hooks)

    def branch(self, widen: bool) -> Branch:
        start = self.voters[0].params
        if widen and not self.is_closed:
            return Branch(CONFIG, self._wide_axes, self._is_not_refused, start=start)
        points = self.hooks.keys() | (() if self.is_closed else self._near - self.refused)
        axes = {axis: in_order(point.params[axis] for point in points) for axis in start}
        in_turn = sorted(points, key=str)  # a set's order differs from run to run
        return Branch(
            CONFIG,
            axes,
            lambda params: Variant.of(CONFIG, params) in points,
            start=start,
            listed=tuple(tuple(point.params[axis] for axis in axes) for point in in_turn),
        )

    def scope(self, variant: Variant) -> Scope | None:
        if variant in self.hooks:
            return "key"
        if variant not in self.branch(widen=True):
            return None
        return "constants" if own_settings(variant) in self._hooks_by_settings else "extents"

    def hook(self, variant: Variant) -> int:
        """That of the listed configuration which is most like it."""
        if variant in self.hooks:
            return self.hooks[variant]
        own = set(own_settings(variant))
        nearest = max(self._hooks_by_settings, key=lambda each: len(own.intersection(each)))
        return self._hooks_by_settings[nearest]

    def _is_not_refused(self, params: Mapping[str, Value]) -> bool:
        return not self.refused or Variant.of(CONFIG, params) not in self.refused

    @cached_property
    def _hooks_by_settings(self) -> dict[tuple[tuple[str, Value], ...], int]:
        return {own_settings(variant): hook for variant, hook in self.hooks.items()}

    @cached_property
    def _near(self) -> frozenset[Variant]:
        """One step from a listed configuration, in warps or in stages."""
        return frozenset(
            Variant.of(CONFIG, {**variant.params, axis: step})
            for variant in self.hooks
            for axis, value in variant.settings
            for step in self._steps(axis, value)
        )

    def _steps(self, axis: str, value: Value) -> Iterator[int]:
        if type(value) is int and axis == WARPS:
            yield from (warps for warps in (value // 2, value * 2) if 1 <= warps <= _MOST_WARPS)
        elif type(value) is int and axis == STAGES and self.has_loop:
            yield from (stages for stages in (value - 1, value + 1) if stages >= 1)

    @cached_property
    def _wide_axes(self) -> dict[str, tuple[Value, ...]]:
        points = [variant.params for variant in self.hooks.keys() | self._near]
        axes = {axis: in_order(point[axis] for point in points) for axis in self.voters[0].params}
        blocks = [axis for axis, values in axes.items() if _is_block(axis, values)]
        # Tiles grow as the product of their sides, and the largest take minutes to compile.
        factor = 4 if len(blocks) == 1 else 2
        for axis in blocks:
            low = int(axes[axis][0]) // (1 if axis in self.covering else factor)
            high = int(axes[axis][-1]) * factor
            axes[axis] = tuple(
                1 << power for power in range(high.bit_length()) if 1 << power >= low
            )
        return axes


def is_stepped_by(axis: str, code: str) -> bool:
    """Do programs or a loop advance by it? If not, one block must cover all that there is."""
    step = rf"(\*|//|\+=) {axis}\b|\b{axis} \*|(\b|_)(range|cdiv)\(.*\b{axis}\b"
    return bool(re.search(step, code))


def _is_block(axis: str, values: tuple[Value, ...]) -> bool:
    if axis in OPTIONS or not all(type(v) is int and v > 0 and not v & (v - 1) for v in values):
        return False
    return int(values[-1]) >= _LEAST_BLOCK or bool(BLOCK_NAME.search(axis))
