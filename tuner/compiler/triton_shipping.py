"""Pickling Triton kernels and their hooks by value, so that workers import no library.

A library can take many seconds to import, and defines other kernels where it sees no GPU.
"""

import io
import linecache
import sys
from collections.abc import Mapping
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import torch
from triton import language

from tunesmith.annotations import readable
from tunesmith.compiler.triton_source import Source, copy_of, is_everywhere, is_jit
from tunesmith.digest import digest

_MOST_ELEMENTS = 4096  # a grid or a hook reads the values of small tensors, and the shapes of large
Scope = Mapping[tuple[str, ...], Any]


def shipped(value: object) -> bytes:
    """For `pickle.loads`."""
    file = io.BytesIO()
    _Pickler(file).dump(value)
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._copies: dict[FunctionType, FunctionType] = {}

    def reducer_override(self, value: Any) -> Any:
        if is_jit(value):
            return _reduce_jit(value)
        if isinstance(value, language.constexpr):
            return language.constexpr, (value.value,)
        if isinstance(value, torch.Tensor):
            if value.numel() <= _MOST_ELEMENTS and not value.is_meta:
                return _small_tensor, (value.tolist(), value.dtype, value.shape)
            return _shape_only, (value.shape, value.stride(), value.dtype)
        if isinstance(value, FunctionType) and _is_librarys(value):
            # cloudpickle takes by value what it cannot find under its name.
            return _same, (self._copies.setdefault(value, copy_of(value)),)
        return super().reducer_override(readable(value))


def _is_librarys(function: FunctionType) -> bool:
    package = (function.__module__ or "").partition(".")[0]
    is_common = is_everywhere(package) or package in ("tunesmith", "cloudpickle")
    is_named = getattr(sys.modules.get(function.__module__), function.__name__, None) is function
    return is_named and not is_common and package not in sys.stdlib_module_names


def _same(value: object) -> object:
    return value


def _small_tensor(values: Any, dtype: torch.dtype, size: torch.Size) -> torch.Tensor:
    return torch.tensor(values, dtype=dtype).reshape(size)


def _shape_only(size: torch.Size, stride: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(size, stride, dtype=dtype, device="meta")


def _reduce_jit(jit: Any) -> tuple[Any, ...]:
    function = jit.fn
    if is_everywhere(function.__module__):
        return getattr, (sys.modules[function.__module__], function.__name__)
    source = Source(jit)
    # At its own lines, so that errors point there and Triton's cache key is the program's.
    lines = ["\n"] * (source.first_line - 1) + ["@_same\n"] * source.decorator_lines
    lines += source.text.splitlines(keepends=True)
    header = source.reads(source.tree.args, *filter(None, [source.tree.returns]))
    place = function.__module__, function.__name__, function.__code__.co_filename
    # What the body reads comes after, as functions may call themselves.
    body = source.reads(*source.tree.body)
    return _define, (type(jit), source.options, lines, place, header), body, None, None, _complete


def _define(
    kind: Any, options: dict[str, Any], lines: list[str], place: tuple[str, str, str], scope: Scope
) -> Any:
    module, name, file = place
    file = f"{file}#{digest(lines)[:8]}"
    linecache.cache[file] = (0, None, lines, file)  # Triton asks for the source
    namespace = {"__name__": module, "_same": _same, "tl": language}
    _bind(namespace, scope)
    exec(compile("".join(lines), file, "exec", dont_inherit=True), namespace)
    return kind(namespace.pop(name), **options)


def _complete(jit: Any, scope: Scope) -> None:
    _bind(jit.fn.__globals__, scope)


def _bind(namespace: dict[str, Any], scope: Scope) -> None:
    """A user's module becomes one that holds only what is read from it."""
    for (*modules, name), value in scope.items():
        owner = namespace
        for module in modules:
            owner = vars(owner.setdefault(module, ModuleType(module)))
        owner[name] = value
