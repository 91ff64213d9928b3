"""Rules whose grid of parameters is too large to ask `when` about, point by point."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tunesmith.rules.registry import Rule, _built_in, registered, rule
from tunesmith.space.space import Branch
from tunesmith.space.variant import Value, Variant

# From a call's arguments: the part of each axis that suits it, a test, and where to start.
Grid = Callable[..., Branch | None]


@dataclass(frozen=True, eq=False)
class GridRule(Rule):
    grid: Grid = lambda: None

    def branch(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Branch:
        found = self.grid(*args, **kwargs) or Branch("", dict.fromkeys(self.axes, ()))
        return replace(found, name=self.name, version=self.version)

    def __reduce__(self) -> tuple[Any, ...]:
        return _found, (self.op, self.name)  # as a plain rule, it would lose its grid and start


def _found[Function: Callable[..., Any]](op: str, name: str) -> Rule:
    registered()
    return _built_in[op, name]


def grid_rule[Function: Callable[..., Any]](
    *ops: Any, params: Mapping[str, Sequence[Value]], grid: Grid
) -> Callable[[Function], Function]:
    """Like `rule`, for a built-in one that looks at a call once for its whole grid."""

    @functools.wraps(grid)
    def when(*args: Any, **kwargs: Any) -> bool:
        point = {axis: kwargs.pop(axis) for axis in params}
        branch = grid(*args, **kwargs)
        return branch is not None and Variant.of(branch.name, point) in branch

    def register(function: Function) -> Function:
        rule(*ops, params=params, when=when)(function)
        for key, made in _built_in.items():
            if made.function is function:
                _built_in[key] = GridRule(made.op, function, made.axes, when, grid=grid)
        return function

    return register
