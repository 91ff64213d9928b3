"""The `@rule` decorator, and the rules that this process knows."""

import importlib
import inspect
import math
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from tunesmith.annotations import readable
from tunesmith.errors import TunesmithError
from tunesmith.graph import operators
from tunesmith.rules import portable
from tunesmith.space.space import MOST_VALUES, Branch, values_in
from tunesmith.space.variant import ATEN, LAUNCH, STOCK, Value

_MOST_POINTS = 100_000  # of one rule; `when` may be asked about each, at every site


@dataclass(frozen=True, eq=False)
class Rule:
    op: str
    function: Callable[..., Any]
    axes: Mapping[str, tuple[Value, ...]]
    when: Callable[..., bool] | None
    before: str | None = None  # an operator that must be among those that follow the site

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def is_built_in(self) -> bool:
        return self.function.__module__.startswith("tunesmith.")

    @cached_property
    def version(self) -> str:
        return portable.fingerprint(self.function, self.when)

    def branch(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Branch:
        """Its parameter values that are valid for one call of the operator."""

        def is_legal(params: Mapping[str, Value]) -> bool:
            try:
                inspect.signature(self.function).bind(*args, **kwargs, **params)
            except TypeError:
                return False  # written for another overload, or without this optional argument
            try:
                return self.when is None or bool(self.when(*args, **kwargs, **params))
            except Exception as error:
                raise TunesmithError(
                    f"The `when` of the rule {self.name} raised {error!r} on "
                    f"{operators.short_name(self.op)}. It may look at sizes and types only."
                ) from error

        return Branch(self.name, self.axes, is_legal, self.version)

    def __reduce__(self) -> tuple[Any, ...]:
        parts = portable.pack(
            (self.op, self.function, self.axes, self.when, self.before), self.function
        )
        return _unpack, (parts, self.version)


def _unpack(parts: bytes, version: str) -> Rule:
    unpacked = Rule(*portable.unpack(parts))
    vars(unpacked)["version"] = version  # its source is not here to be read
    return unpacked


Rules = Mapping[tuple[str, str], Rule]  # by operator and name

_built_in: dict[tuple[str, str], Rule] = {}
_registry: dict[tuple[str, str], Rule] = {}  # users' own


def registered() -> Rules:
    """A user's rule hides a built-in one of its name, so that a new release cannot clash."""
    _load_built_in()
    return {**_built_in, **_registry}


@cache
def _load_built_in() -> None:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f"{__package__}.{module.name}")


def rule[Function: Callable[..., Any]](
    *ops: Any,
    params: Mapping[str, Iterable[Value]] | None = None,
    when: Callable[..., bool] | None = None,
    before: Any = None,
) -> Callable[[Function], Function]:
    """Offer the decorated function as another way to compute these ATen operators.

    It takes the operator's arguments and, by keyword, one value from each list in `params`. It
    may return NotImplemented to decline. `when` takes the same arguments, and spares a compile
    by saying beforehand whether the rule is valid. With `before`, an overload, it is tried only
    where that is among the pointwise operators that follow.

        @tunesmith.rule(torch.ops.aten.bmm, when=lambda a, b: a.shape[2] <= 8)
        def my_bmm(a, b):
            return (a[..., None] * b[:, None]).sum(2)
    """
    names = [name for op in ops or [None] for name in _overloads(op)]
    axes = {axis: _axis(axis, values) for axis, values in (params or {}).items()}
    if math.prod(map(len, axes.values())) > _MOST_POINTS:
        raise TunesmithError(f"A rule's parameters have over {_MOST_POINTS:,} points. List fewer.")

    def register(function: Function) -> Function:
        if not inspect.isfunction(function) or not function.__name__.isidentifier():
            raise TunesmithError("A rule must be a function made with `def`: plans use its name.")
        taken_by_name = inspect.signature(readable(function)).parameters
        if not any(each.kind is each.VAR_KEYWORD for each in taken_by_name.values()):
            for axis in axes.keys() - taken_by_name:
                raise TunesmithError(f"The rule {function.__name__} has no parameter '{axis}'.")
        for op in names:
            made = Rule(op, function, axes, when, before and _overloads(before)[0])
            home = _built_in if made.is_built_in else _registry
            known = home.get((op, function.__name__))
            taken = known is not None and known.function.__module__ != function.__module__
            if taken or function.__name__ in (STOCK.name, ATEN.name, LAUNCH):
                raise TunesmithError(f"The rule name '{function.__name__}' is taken. Rename it.")
            home[op, function.__name__] = made
        return function

    return register


def _axis(name: str, given: Iterable[Value]) -> tuple[Value, ...]:
    if len(values := values_in(given)) > MOST_VALUES:
        raise TunesmithError(f"The parameter '{name}' has over {MOST_VALUES} values. List fewer.")
    if not values or not all(isinstance(value, Value) for value in values):
        raise TunesmithError(f"The parameter '{name}' needs a list of ints, bools or strings.")
    return tuple(dict.fromkeys(values))


def _overloads(op: Any) -> list[str]:
    overloads = [getattr(op, name) for name in op.overloads()] if hasattr(op, "overloads") else [op]
    names = [
        str(overload)
        for overload in overloads
        if getattr(overload, "namespace", None) in operators.NAMESPACES
        and not operators.mutates(overload)
    ]
    if not names:
        raise TunesmithError(
            "A rule needs an ATen operator that does not mutate, as in "
            f"@tunesmith.rule(torch.ops.aten.bmm); got {op!r}."
        )
    return names
