"""Triton configurations as variants, and back."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import triton

from tunesmith.compiler.triton_source import describe
from tunesmith.space.space import Branch
from tunesmith.space.variant import CONFIG, Value, Variant

WARPS, STAGES = "num_warps", "num_stages"
OPTIONS = (WARPS, STAGES, "num_ctas", "maxnreg", "ir_override")  # the compiler's own
UNSET = "(unset)"  # where only other configurations of the list have this parameter
MOST_REMEMBERED = 4096  # choices of one kernel in a program; a size may be new on every call

# The launches that a configuration may serve: any with its key; those with the same compile-time
# arguments; or only those with the very sizes that it was checked at.
Scope = Literal["key", "constants", "extents"]


class Choices(Protocol):
    """The configurations open to one launch."""

    @property
    def voters(self) -> tuple[Variant, ...]:
        """All are tried, and without a reference their majority is right."""

    def branch(self, widen: bool) -> Branch: ...

    def scope(self, variant: Variant) -> Scope | None:
        """None if it is not among them, even when widened."""

    def hook(self, variant: Variant) -> int:
        """Which of the codec's hooks it takes."""


def encoded(value: Any) -> Value:
    return value if type(value) in (bool, int, str) else describe(value)


def in_order(values: Iterable[Value]) -> tuple[Value, ...]:
    return tuple(value for _, value in sorted({(type(each).__name__, each) for each in values}))


def own_settings(variant: Variant) -> tuple[tuple[str, Value], ...]:
    """Without warps and stages, which change how a kernel runs and not what it says."""
    return tuple(each for each in variant.settings if each[0] not in (WARPS, STAGES))


@dataclass(frozen=True)
class Codec:
    """What plain data leaves out of a configuration."""

    values: Mapping[tuple[str, Value], Any]  # such as None, floats and dtypes, by axis and text
    hooks: tuple[Callable[..., Any] | None, ...]

    @classmethod
    def of(cls, settings: Iterable[tuple[str, Any]], hooks: Iterable[Any]) -> "Codec":
        values = {(axis, encoded(v)): v for axis, v in settings if encoded(v) is not v}
        return cls(values, tuple(dict.fromkeys(hooks)))

    def config(self, variant: Variant, hook: int) -> Any:
        given = {axis: self.values.get((axis, v), v) for axis, v in variant.settings if v != UNSET}
        options = {name: given.pop(name) for name in OPTIONS if name in given}
        return triton.Config(given, **options, pre_hook=self.hooks[hook])


def variants_of(configs: Iterable[Any]) -> list[Variant]:
    settings = [config.all_kwargs() for config in configs]
    axes = {axis for each in settings for axis, v in each.items() if (axis, v) != ("num_ctas", 1)}
    return [
        Variant.of(CONFIG, {axis: encoded(each.get(axis, UNSET)) for axis in axes})
        for each in settings
    ]
