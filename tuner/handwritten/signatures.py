"""Telling a kernel's launches apart, in less time than Triton's autotuner takes to.

The functions here are written out for one kernel's parameters, so that no loop runs over them.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from types import FunctionType, NoneType
from typing import Any

from torch import Tensor

from tunesmith.compiler.triton_source import python_code
from tunesmith.digest import digest

Reader = Callable[[Sequence[Any], Mapping[str, Any]], tuple[Any, ...]]  # takes args and kwargs
_NUMBERS = (int, float, bool)


class Readers:
    """For launches that pass their arguments as this one does: as many of them by position."""

    def __init__(
        self,
        names: Sequence[str],
        keys: Collection[str],
        constexprs: Collection[str],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> None:
        named = dict(zip(names, args, strict=False), **kwargs)
        self._count = len(args)
        read = {
            name: f"args[{at}]" if at < len(args) else f"kwargs.get({name!r})"
            for at, name in enumerate(names)
        }
        self._values = [read[name] for name in names if name in keys or name in constexprs]
        # Code that reads a number could not take a tensor, unless a constexpr differed too.
        self._kinds = {read[n]: type(named.get(n)) for n in names if n not in constexprs}

    def signature(self) -> Reader:
        """Its result is equal for launches that have the same site."""
        others = [each for each, kind in self._kinds.items() if kind not in _NUMBERS]
        dtypes = [f"getattr({each}, 'dtype', None)" for each in others]
        return _reader([str(self._count), *self._values, *dtypes])

    def extents(self) -> Reader:
        """Its result is equal for launches of one signature with the same `extents_digest`."""
        forms = {int: "{}", Tensor: "{}.shape", NoneType: "v if (v := {}) is None else extents(v)"}
        sizes = [
            forms.get(kind, "extents({})").format(each)
            for each, kind in self._kinds.items()
            if kind is not float and not (kind is int and each in self._values)
        ]
        grid = "v.__code__ if type(v := kwargs.get('grid')) is FunctionType else extents(v)"
        return _reader([*sizes, grid])


def extents_digest(named: Mapping[str, Any]) -> str:
    """With the grid's code, which may suit only the block sizes that its author listed."""
    sizes = {name: _extents(value) for name, value in named.items() if name != "warmup"}
    grid = named.get("grid")
    return digest(sizes, python_code(grid) if isinstance(grid, FunctionType) else None)


def _extents(value: Any) -> Any:
    """The sizes in an argument: its own value, or a tensor's shape. A fixed grid has them too."""
    kind = type(value)
    if kind is int:
        return value
    if kind is tuple or kind is list:
        return tuple(map(_extents, value))
    shape = getattr(value, "shape", None)
    if shape is None and isinstance(value, tuple):
        return tuple(map(_extents, value))
    return tuple(shape) if type(shape) is list else shape


def _reader(expressions: Sequence[str]) -> Reader:
    scope: dict[str, Any] = {"FunctionType": FunctionType, "extents": _extents}
    items = "".join(f"({each}), " for each in expressions)
    exec(f"def read(args, kwargs):\n return ({items})", scope)
    reader: Reader = scope["read"]
    return reader
