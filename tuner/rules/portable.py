"""A rule's code across processes: its identity, and its trip from a script to the workers."""

import ast
import dis
import inspect
import io
import operator
import pickle
import sys
import textwrap
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

import cloudpickle
import torch

from tunesmith.annotations import readable
from tunesmith.digest import digest


def fingerprint(*functions: Callable[..., Any] | None) -> str:
    """Covers the code, the helpers of its package and the constants that it reads."""
    pending = [function for function in functions if isinstance(function, FunctionType)]
    parts = []
    for function in pending:  # grows as helpers are found
        parts.append(_code_text(function))
        for name, value in _reads(function):
            if isinstance(value, FunctionType):
                if _package(value) == _package(function) and value not in pending:
                    pending.append(value)
            elif isinstance(value, int | float | str | tuple) and " at 0x" not in repr(value):
                parts.append(f"{name} = {value!r}")
    return digest(parts)[:12]


def _package(function: FunctionType) -> str:
    return str(function.__module__).partition(".")[0]


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _reads(function: FunctionType) -> list[tuple[str, Any]]:
    steps = (step for code in _codes(function.__code__) for step in dis.get_instructions(code))
    names = sorted({step.argval for step in steps if step.opname == "LOAD_GLOBAL"})
    return [
        *((name, function.__globals__[name]) for name in names if name in function.__globals__),
        *inspect.getclosurevars(function).nonlocals.items(),
        ("defaults", (function.__defaults__, function.__kwdefaults__)),
    ]


def _code_text(function: FunctionType) -> str:
    """Source without comments or layout, which unlike bytecode is the same in every Python."""
    try:
        return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(function.__code__))))
    except (OSError, SyntaxError):  # typed at a prompt, or a lambda in the middle of a line
        return repr(
            [
                (
                    code.co_code,
                    code.co_names,
                    [c for c in code.co_consts if type(c) is not CodeType],
                )
                for code in _codes(function.__code__)
            ]
        )


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        # Operators hold C++ objects, but have names.
        if isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            return _find_in_ops, (str(value),)
        if isinstance(value, torch._ops._OpNamespace):
            return _find_in_ops, (value.name,)
        return super().reducer_override(readable(value))


def _find_in_ops(name: str) -> Any:
    return operator.attrgetter(name)(torch.ops)


def pack(value: object, function: Callable[..., Any]) -> bytes:
    """Pickle `value`. A user's function goes by value, so that workers need not run its module."""
    module = sys.modules.get(function.__module__)
    by_value = module is not None and not function.__module__.startswith("tunesmith.")
    if by_value:
        cloudpickle.register_pickle_by_value(module)
    try:
        _Pickler(packed := io.BytesIO()).dump(value)
    finally:
        if by_value:
            cloudpickle.unregister_pickle_by_value(module)
    return packed.getvalue()


def unpack(packed: bytes) -> Any:
    return pickle.loads(packed)
