"""Suites: Python files that call `tunesmith.benchmark`."""

import functools
import linecache
import os
import sys
import tokenize
import traceback
from collections.abc import Callable, Iterable, Mapping
from contextlib import redirect_stdout
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, get_args

from tunesmith.compiler import hook
from tunesmith.digest import digest
from tunesmith.errors import TunesmithError
from tunesmith.workers.errors import describe
from tunesmith.workers.protocol import Timing

Function = Callable[..., Any]
Provider = str | Function

EAGER, DEFAULT, MAX_AUTOTUNE, TUNED = BUILT_IN = ("eager", "default", "max-autotune", "tuned")
FORWARD, BACKWARD = DIRECTIONS = ("forward", "backward")

_declared: ContextVar["list[Benchmark] | None"] = ContextVar("declared", default=None)


@dataclass(frozen=True, eq=False)
class Benchmark:
    name: str
    function: Function
    inputs: Function | None
    grid: Mapping[str, list[Any]]
    shapes: Path | None
    providers: Mapping[str, Provider]
    directions: tuple[str, ...]
    timing: Timing
    tolerance: float | None


def benchmark(
    function: Function,
    inputs: Function | None = None,
    *,
    grid: Mapping[str, Iterable[Any]] | None = None,
    shapes: str | os.PathLike[str] | None = None,
    providers: Iterable[Provider] | Mapping[str, Provider] = (EAGER, DEFAULT),
    directions: Iterable[str] = (FORWARD,),
    name: str | None = None,
    timing: Timing = "device",
    tolerance: float | None = None,
) -> None:
    """Declare what `tunesmith bench` times in this file. `function` gives the right answers.

    `inputs` makes its arguments from one value of each list in `grid`, and one row of the CSV file
    `shapes`. Without it, `function` is an ATen operator, and `--workload` supplies the arguments.
    A provider is "eager", "default", "max-autotune", "tuned", or a function with the same
    arguments and results. `tunesmith tune` on this file makes the plans for "tuned".

        tunesmith.benchmark(
            lambda x: x.softmax(-1),
            lambda rows, dtype: torch.randn(rows, 1024, dtype=dtype),
            grid={"rows": [64, 4096], "dtype": [torch.float32, torch.bfloat16]},
            providers=["eager", "default", my_softmax],
            directions=["forward", "backward"],
        )
    """
    if not callable(function) or not (inputs is None or callable(inputs)):
        raise TunesmithError("A benchmark needs a function, and one that makes its arguments.", 2)
    if not (tolerance is None or (isinstance(tolerance, int | float) and tolerance >= 0)):
        raise TunesmithError(f"The tolerance {tolerance!r} is not a number such as 0.01.", 2)
    _chosen("timing", [timing], get_args(Timing))
    declared = Benchmark(
        name or _name_of(function),
        function,
        inputs,
        {axis: _listed(f"The grid's '{axis}'", values) for axis, values in (grid or {}).items()},
        Path(sys._getframe(1).f_code.co_filename).parent / shapes if shapes else None,
        _named(providers),
        _chosen("direction", _listed("`directions`", directions), DIRECTIONS),
        timing,
        tolerance,
    )
    if (collected := _declared.get()) is not None:
        collected.append(declared)
    elif hook.handler("capture"):
        from tunesmith.bench.tuning import call_each_case

        call_each_case(declared)


def _listed(what: str, given: Iterable[Any]) -> list[Any]:
    if not isinstance(given, Iterable) or isinstance(given, str) or not (values := list(given)):
        raise TunesmithError(f"{what} must be a list with something in it, not {given!r}.", 2)
    return values


def _chosen(kind: str, names: list[Any], known: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if name not in known:
            raise TunesmithError(f"The {kind} {name!r} is none of {', '.join(known)}.", 2)
    return tuple(dict.fromkeys(names))


def _name_of(provider: Provider) -> str:
    if isinstance(provider, str):
        return provider
    return str(getattr(provider, "__name__", type(provider).__name__)).strip("<>")


def _named(given: Iterable[Provider] | Mapping[str, Provider]) -> dict[str, Provider]:
    listed = _listed("`providers`", given)
    if isinstance(given, Mapping):
        named = {str(name): provider for name, provider in given.items()}
    elif len(named := {_name_of(provider): provider for provider in listed}) < len(listed):
        raise TunesmithError("Two providers have one name. Give them as a dict, by name.", 2)
    for name, provider in named.items():
        if type(provider).__module__.startswith("triton.runtime"):
            raise TunesmithError(
                f"The Triton kernel {name} needs a grid and somewhere to write. "
                "Give a function that launches it and returns its results.",
                2,
            )
        if not callable(provider):
            _chosen("provider", [provider], BUILT_IN)
    return named


@dataclass(frozen=True)
class Suite:
    """Workers run its text, so they need no copy of the file, and an edit changes no run."""

    path: Path
    text: str = field(repr=False)

    @classmethod
    def read(cls, path: Path) -> "Suite":
        try:
            with tokenize.open(path) as file:
                suite = cls(path.resolve(), file.read())
        except (OSError, SyntaxError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise TunesmithError(f"The suite {path} cannot be read: {cause}", 2) from None
        sys.path.insert(0, str(suite.path.parent))  # as python does for a script
        if not suite.benchmarks:
            raise TunesmithError(
                f"{path} must call tunesmith.benchmark(...) when it is imported.", 2
            )
        return suite

    @property
    def key(self) -> str:
        return digest(str(self.path), self.text)

    @property
    def benchmarks(self) -> list[Benchmark]:
        return _run(self)


@functools.cache
def _run(suite: Suite) -> list[Benchmark]:
    file, module = str(suite.path), ModuleType(f"suite_{suite.key}")
    module.__file__, sys.modules[module.__name__] = file, module
    linecache.cache[file] = (0, None, suite.text.splitlines(keepends=True), file)  # for Triton
    token = _declared.set(declared := list[Benchmark]())
    try:
        with redirect_stdout(sys.stderr):
            exec(compile(suite.text, file, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == file]
        cause = error if isinstance(error, TunesmithError) else describe(error)
        raise TunesmithError(f"{suite.path.name}{''.join(lines[-1:])}: {cause}", 2) from None
    finally:
        _declared.reset(token)
    return declared
