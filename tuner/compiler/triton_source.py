"""What a Triton function is made of: its text, and the functions and constants that it reads."""

import ast
import dataclasses
import dis
import enum
import functools
import inspect
import linecache
import numbers
import re
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

from triton import language
from triton.runtime.jit import JITCallable

from tunesmith.annotations import readable
from tunesmith.digest import digest

_PLAIN = (int, float, str, language.constexpr)
_JIT_OPTIONS = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
# Every worker has these, in the target's version.
_EVERYWHERE = ("triton", "torch", "numpy", "math", "builtins", "functools", "operator")


def is_interpreted(function: object) -> bool:
    """By name, since importing the interpreter is slow."""
    return type(function).__name__ == "InterpretedFunction"


def is_jit(function: object) -> bool:
    return isinstance(function, JITCallable) or is_interpreted(function)


def is_everywhere(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _EVERYWHERE


def layers(kernel: Any) -> list[Any]:
    """A kernel's decorators from the outside in, ending with its jit function."""
    return [kernel] if is_jit(kernel) else [kernel, *layers(kernel.fn)]


def copy_of(function: FunctionType) -> FunctionType:
    code, defaults = function.__code__, function.__defaults__
    made = FunctionType(code, function.__globals__, None, defaults, function.__closure__)
    made.__kwdefaults__ = function.__kwdefaults__
    made.__annotations__ = readable(function).__annotations__
    return made


class Source:
    """Of one jit function, without its decorators."""

    def __init__(self, jit: Any) -> None:
        self.function = function = jit.fn
        if is_interpreted(jit):
            lines, self.first_line = inspect.getsourcelines(function)
            settings, whole = jit.kwargs, textwrap.dedent("".join(lines))
            self.text = whole[next(re.finditer(r"^def\s", whole, re.MULTILINE)).start() :]
        else:
            lines, self.first_line = jit.raw_src, jit.starting_line_number
            settings, self.text = vars(jit), jit.src
        self.decorator_lines = max(0, len(lines) - len(self.text.splitlines()))
        self.options = {name: settings[name] for name in _JIT_OPTIONS if settings.get(name)}
        (tree,) = ast.parse(self.text).body
        assert isinstance(tree, ast.FunctionDef)
        self.tree = tree

    def reads(self, *parts: ast.AST) -> dict[tuple[str, ...], Any]:
        """The outer values that these parts name, by their path through any modules."""
        function, scope, found = self.function, _scope(self.function), {}
        own = {*function.__code__.co_varnames, *function.__code__.co_cellvars}
        for part in parts:
            for name, *attributes in _dotted_names(part):
                if name not in scope or (name in own and part is not self.tree.args):
                    continue
                path, value = [name], scope[name]
                for attribute in attributes:
                    if not _is_users_module(value) or not hasattr(value, attribute):
                        break
                    path, value = [*path, attribute], getattr(value, attribute)
                found[tuple(path)] = value
        return found


def _is_users_module(value: object) -> bool:
    return isinstance(value, ModuleType) and not is_everywhere(value.__name__)


def _dotted_names(node: ast.AST) -> Iterator[list[str]]:
    attributes, base = [], node
    while isinstance(base, ast.Attribute):
        attributes.append(base.attr)
        base = base.value
    if isinstance(base, ast.Name):
        yield [base.id, *reversed(attributes)]
    else:
        for child in ast.iter_child_nodes(base):
            yield from _dotted_names(child)


def closure(jit: Any) -> dict[str, list[Any]]:
    """The code and constants of a function and of all that it calls, by the path to each."""
    described: dict[str, list[Any]] = {}
    seen, waiting = {id(jit)}, [(jit.fn.__name__, jit)]
    for place, function in waiting:
        source = Source(function)
        read = source.reads(source.tree.args, *source.tree.body)
        named = {".".join(path): value for path, value in sorted(read.items())}
        constants = {name: _name_or_value(value) for name, value in named.items()}
        described[place] = [_code(source.tree), describe(source.options), constants]
        for name, value in named.items():
            value = value.value if isinstance(value, language.constexpr) else value
            if _is_users_jit(value) and id(value) not in seen:
                seen.add(id(value))
                waiting.append((f"{place}/{name}", value))
    return described


def _is_users_jit(value: Any) -> bool:
    return is_jit(value) and not is_everywhere(value.fn.__module__)


def _name_or_value(value: Any) -> str:
    return str(value.fn.__name__) if is_jit(value) else describe(value)


def _code(tree: ast.AST) -> str:
    """Without comments, docstring or layout."""
    if isinstance(tree, ast.FunctionDef):
        body = tree.body[bool(ast.get_docstring(tree)) :]
        return "\n".join(map(ast.unparse, [tree.args, *body]))
    return ast.unparse(tree)


def describe(value: Any) -> str:
    """A constant as text that is the same in every process."""
    if isinstance(value, language.constexpr):
        return describe(value.value)
    if value is None or isinstance(value, bool | int | float | str | enum.Enum):
        return repr(value)
    if isinstance(value, numbers.Number | bytes):  # NumPy's numbers too
        return str(value)
    if isinstance(value, set | frozenset):
        return describe(sorted(map(describe, value)))
    if isinstance(value, tuple | list):
        return f"({', '.join(map(describe, value))})"
    if isinstance(value, dict):
        return describe(sorted((str(name), describe(item)) for name, item in value.items()))
    if _is_users_jit(value):
        return f"{value.fn.__name__}#{digest(closure(value))[:12]}"
    if isinstance(value, functools.partial):
        return describe([value.func, value.args, value.keywords])
    if isinstance(value, FunctionType) and not is_everywhere(value.__module__):
        return f"{value.__name__}#{digest(_python_closure(value))[:12]}"
    if isinstance(value, language.dtype) or type(value).__name__ == "dtype":
        return str(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return describe(vars(value))
    name = str(getattr(value, "__name__", type(value).__name__))
    held = {} if isinstance(value, ModuleType) or is_jit(value) else getattr(value, "__dict__", {})
    plain = {n: v for n, v in held.items() if isinstance(v, _PLAIN) and not n.startswith("_")}
    return name + describe(plain) if plain else name


def _python_closure(function: FunctionType) -> list[Any]:
    """Its code, with the plain constants that it reads and the helpers in its own module."""
    described: list[Any] = []
    waiting = [function]
    for each in waiting:
        scope = _scope(each)
        read = {name: scope[name] for name in _names_in(each.__code__) if name in scope}
        constants = {name: value for name, value in read.items() if isinstance(value, _PLAIN)}
        described.append([python_code(each), describe(constants)])
        helpers = (value for value in read.values() if isinstance(value, FunctionType))
        waiting += [h for h in helpers if h.__module__ == function.__module__ and h not in waiting]
    return described


def _names_in(code: CodeType) -> list[str]:
    loaded = [each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"]
    inner = [name for c in code.co_consts if isinstance(c, CodeType) for name in _names_in(c)]
    return sorted({*loaded, *code.co_freevars, *inner})


def _scope(function: FunctionType) -> dict[str, Any]:
    scope = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # an empty cell
            scope[name] = cell.cell_contents
    return scope


def python_code(function: FunctionType) -> list[str]:
    """Of a grid, a heuristic or a constraint. Several lambdas may start on its line."""
    code = function.__code__
    found = _functions_in("".join(linecache.getlines(code.co_filename)))
    texts = [_code(node) for node in found if _first_line(node) == code.co_firstlineno]
    own = {*code.co_names, *(c for c in code.co_consts if isinstance(c, str))}
    return [text for text in texts if len(texts) == 1 or all(name in text for name in own)]


def _first_line(node: ast.FunctionDef | ast.Lambda) -> int:
    return min(each.lineno for each in [node, *getattr(node, "decorator_list", [])])


@functools.lru_cache(maxsize=4)
def _functions_in(text: str) -> list[ast.FunctionDef | ast.Lambda]:
    with suppress(SyntaxError):
        nodes = ast.walk(ast.parse(text))
        return [node for node in nodes if isinstance(node, ast.FunctionDef | ast.Lambda)]
    return []


def constexpr_names(jit: Any) -> list[str]:
    parameters = inspect.signature(jit.fn).parameters.values()
    return [each.name for each in parameters if "constexpr" in str(each.annotation)]
