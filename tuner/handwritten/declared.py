"""A space that its author gave as axes and constraints."""

import heapq
import inspect
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

from tunesmith.annotations import readable
from tunesmith.errors import TunesmithError
from tunesmith.handwritten.configs import Codec, Scope, encoded
from tunesmith.space.space import Branch
from tunesmith.space.variant import CONFIG, Value, Variant

_VOTERS = 7  # an odd few: each costs a compile, and the search learns from them too
_MOST_LOOKED_AT = 200_000  # points, for a legal one; about two seconds
_DRAWS = 2000  # for the voters


class UnknownNameError(TunesmithError):
    """A constraint reads something that it was not given."""


class _Point(dict[str, Any]):
    def __getattr__(self, name: str) -> Any:
        return self[name]


@dataclass(frozen=True)
class Constraint:
    function: Callable[..., Any]
    names: tuple[str, ...]  # that it takes
    takes_mappings: bool = False  # each of those is then given all the values, as in (config, args)

    @classmethod
    def of(cls, function: Callable[..., Any], known: Sequence[str]) -> "Constraint":
        parameters = inspect.signature(readable(function)).parameters.values()
        named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        names = tuple(p.name for p in named if p.name in known or p.default is p.empty)
        if any(each.kind == each.VAR_KEYWORD for each in parameters):
            return cls(function, tuple({*names, *known}))
        return cls(function, names, not any(name in known or name.isupper() for name in names))

    def holds(self, values: dict[str, Any]) -> bool:
        try:
            if self.takes_mappings:
                return bool(self.function(*[_Point(values)] * len(self.names)))
            return bool(self.function(**{name: values[name] for name in self.names}))
        except KeyError as error:
            raise UnknownNameError(
                f"a constraint reads {error}, which is neither an axis nor in key=. Add it to one"
            ) from None
        except Exception as error:
            raise TunesmithError(f"a constraint raises {error!r}. Correct it") from error


@dataclass(frozen=True)
class Declared:
    axes: Mapping[str, tuple[Any, ...]]
    constraints: tuple[Constraint, ...]
    default: Mapping[str, Any]  # for some of the axes, or none
    key: Mapping[str, Any] = field(default_factory=dict)  # of one launch

    def codec(self, pre_hook: Any) -> Codec:
        return Codec.of(((axis, v) for axis in self.axes for v in self.axes[axis]), [pre_hook])

    @cached_property
    def voters(self) -> tuple[Variant, ...]:
        """The default, and others drawn from all over the space, the same in every run."""
        chance = random.Random(0)
        drawn = ([chance.randrange(len(v)) for v in self.axes.values()] for _ in range(_DRAWS))
        voters = dict.fromkeys(islice(self.defaults(), 1))
        for variant in filter(None, map(self._if_legal, drawn)):
            voters[variant] = None
            if len(voters) == _VOTERS:
                break
        return tuple(voters)

    def defaults(self) -> Iterator[Variant]:
        """Legal points, the nearest to the default first. Raises TunesmithError if it has none."""
        lengths = [len(values) for values in self.axes.values()]
        start = tuple(
            values.index(self.default[axis]) if axis in self.default else (len(values) - 1) // 2
            for axis, values in self.axes.items()
        )
        waiting, seen, is_empty = [(0, start)], {start}, True
        while waiting and len(seen) < _MOST_LOOKED_AT:
            distance, point = heapq.heappop(waiting)
            if variant := self._if_legal(point):
                is_empty = False
                yield variant
            for at, place in enumerate(point):
                for step in (place - 1, place + 1):
                    near = (*point[:at], step, *point[at + 1 :])
                    if 0 <= step < lengths[at] and near not in seen:
                        seen.add(near)
                        heapq.heappush(waiting, (distance + 1, near))
        if is_empty:
            where = ", ".join(f"{name}={value}" for name, value in self.key.items())
            raise TunesmithError(
                f"its space is empty under its constraints{where and f' at {where}'}. "
                "Loosen them, or add values to an axis"
            )

    def branch(self, widen: bool) -> Branch:
        return Branch(CONFIG, self._axes, self._is_legal, start=next(self.defaults()).params)

    def scope(self, variant: Variant) -> Scope | None:
        return "key" if variant in Branch(CONFIG, self._axes, self._is_legal) else None

    def hook(self, variant: Variant) -> int:
        return 0

    @cached_property
    def _axes(self) -> dict[str, tuple[Value, ...]]:
        return {axis: tuple(map(encoded, values)) for axis, values in self.axes.items()}

    @cached_property
    def _decoded(self) -> Mapping[tuple[str, Value], Any]:
        return self.codec(None).values

    def _is_legal(self, params: Mapping[str, Value]) -> bool:
        values, decoded = {**self.key, **params}, self._decoded
        if decoded:
            values |= {each[0]: decoded[each] for each in params.items() if each in decoded}
        return all(constraint.holds(values) for constraint in self.constraints)

    def _if_legal(self, point: Sequence[int]) -> Variant | None:
        places = zip(self._axes.items(), point, strict=True)
        params = {axis: values[place] for (axis, values), place in places}
        return Variant.of(CONFIG, params) if self._is_legal(params) else None
