"""The cases of a suite: each benchmark at each of its shapes, in each direction."""

import inspect
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Protocol

import torch

from tunesmith.annotations import readable
from tunesmith.bench.shapes import read_shapes
from tunesmith.bench.suite import Benchmark, Function, Suite
from tunesmith.errors import TunesmithError

MOST_CASES = 10_000

Arguments = tuple[Sequence[Any], Mapping[str, Any]]


class Shape(Protocol):
    @property
    def parameters(self) -> Mapping[str, Any]:
        """As JSON."""

    def arguments(self, benchmark: Benchmark, device: str, seed: int) -> Arguments: ...


@dataclass(frozen=True)
class Point:
    """A value for each parameter of a benchmark's `inputs`."""

    values: Mapping[str, Any]

    @property
    def parameters(self) -> Mapping[str, Any]:
        return {name: as_json(value) for name, value in self.values.items()}

    def arguments(self, benchmark: Benchmark, device: str, seed: int) -> Arguments:
        assert benchmark.inputs
        torch.manual_seed(seed)
        with torch.device(device):
            made = benchmark.inputs(**self.values)
        if isinstance(made, Mapping):
            return (), made
        return made if isinstance(made, tuple | list) else [made], {}


@dataclass(frozen=True)
class Case:
    suite: Suite
    place: int  # of its benchmark in the suite
    shape: Shape
    direction: str

    @property
    def benchmark(self) -> Benchmark:
        return self.suite.benchmarks[self.place]

    @property
    def name(self) -> str:
        values = (f"{name}={_spelled(value)}" for name, value in self.shape.parameters.items())
        return " ".join([self.benchmark.name, *values])


def as_json(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [*map(as_json, value)]
    if isinstance(value, torch.dtype | torch.memory_format | torch.layout | torch.device):
        return str(value).removeprefix("torch.")
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, int | float | str):
        return value
    raise TunesmithError(
        f"A grid holds numbers, text, dtypes and tuples of them, not a {type(value).__name__}.", 2
    )


def _spelled(value: Any) -> str:
    return f"[{','.join(map(_spelled, value))}]" if isinstance(value, list) else str(value)


def cases_of(suite: Suite, shapes: Sequence[Sequence[Shape]], only: Sequence[str]) -> list[Case]:
    """`shapes` has those of each benchmark. With `only`, a name must match one of its patterns."""
    cases: dict[tuple[int, str, str], Case] = {}
    for place, benchmark in enumerate(suite.benchmarks):
        for shape, direction in itertools.product(shapes[place], benchmark.directions):
            case = Case(suite, place, shape, direction)
            if not only or any(_matches(case.name, pattern) for pattern in only):
                cases.setdefault((place, case.name, direction), case)
    if not cases:
        raise TunesmithError(f"No case of {suite.path.name} matches {' or '.join(only)}.", 2)
    _require_few(len(cases), suite.path.name)
    ((name, _), count), *_ = Counter(key[1:] for key in cases).most_common(1)
    if count > 1:
        raise TunesmithError(f"Two benchmarks have the case '{name}'. Give one a `name`.", 2)
    return [*cases.values()]


def _matches(name: str, pattern: str) -> bool:
    """Whole words, so that rows=64 leaves rows=640 out."""
    return f" {pattern} " in f" {name} " or fnmatchcase(f" {name} ", f"* {pattern} *")


def points_of(benchmark: Benchmark, shapes: Path | None = None) -> list[Point]:
    """Each row of the shapes file, crossed with the grid's lists for which it has no column."""
    assert benchmark.inputs
    taken = dict(_parameters(benchmark.inputs))
    if unknown := [name for name in benchmark.grid if name not in taken]:
        raise TunesmithError(f"The inputs of {benchmark.name} take no '{unknown[0]}'.", 2)
    file = shapes or benchmark.shapes
    rows = read_shapes(file, taken) if file and taken else [{}]
    grid = {name: values for name, values in benchmark.grid.items() if name not in rows[0]}
    given = [name for name in taken if name in grid or name in rows[0]]
    if missing := [name for name, is_needed in taken.items() if is_needed and name not in given]:
        where = f"its grid or a column of {file}" if file else "its grid, or from --shapes FILE"
        raise TunesmithError(f"{benchmark.name} needs '{missing[0]}' in {where}.", 2)
    _require_few(len(rows) * math.prod(map(len, grid.values())), benchmark.name)
    crossed = [dict(zip(grid, each, strict=True)) for each in itertools.product(*grid.values())]
    return [
        Point({name: (row | values)[name] for name in given}) for row in rows for values in crossed
    ]


def _parameters(inputs: Function) -> Iterator[tuple[str, bool]]:
    """Each name, and whether it lacks a default."""
    for each in inspect.signature(readable(inputs)).parameters.values():
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            yield each.name, each.default is each.empty


def _require_few(count: int, name: str) -> None:
    if count > MOST_CASES:
        raise TunesmithError(f"{name} has {count:,} cases, and the limit is {MOST_CASES:,}.", 2)
