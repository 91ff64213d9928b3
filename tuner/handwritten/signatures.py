"""Telling a kernel's launches apart, in less time than Triton's autotuner takes to.

The functions here are written out for one kernel's parameters, so that Python binds the arguments
and no loop runs over them.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from torch import Tensor

from tunesmith.digest import digest

Reader = Callable[..., tuple[Any, ...]]  # takes a launch's arguments


def signature_reader(
    names: Sequence[str], keys: Sequence[str], constexprs: Collection[str]
) -> Reader:
    """Its result is equal for launches that have the same site."""
    values = [name for name in names if name in keys or name in constexprs]
    dtypes = [f"_getattr({name}, 'dtype', None)" for name in names if name not in constexprs]
    return _reader(names, [*values, *dtypes])


def extents_reader(names: Sequence[str], constexprs: Collection[str]) -> Reader:
    """Its result is equal for launches of one signature that have the same `extents_digest`."""
    inline = "{0} if _type({0}) is _int else {0}.shape if _type({0}) is _Tensor else _extents({0})"
    sizes = [inline.format(name) for name in names if name not in constexprs]
    return _reader(names, [*sizes, "None if _callable(grid) else _extents(grid)"])


def extents_digest(named: Mapping[str, Any]) -> str:
    return digest({name: _extents(value) for name, value in named.items() if name != "warmup"})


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


def _reader(names: Sequence[str], expressions: Sequence[str]) -> Reader:
    parameters = "".join(f"{name}=None, " for name in dict.fromkeys([*names, "grid", "warmup"]))
    used = getattr, type, int, callable, Tensor, _extents
    scope = {f"_{each.__name__.lstrip('_')}": each for each in used}
    items = "".join(f"({each}), " for each in expressions)
    reader: Reader = eval(f"lambda {parameters}**_options: ({items})", scope)
    return reader
