"""Landscapes: every configuration of a kernel, with its recorded times on each shape."""

import csv
import io
import lzma
import math
import re
import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas

from tunesmith.errors import TunesmithError
from tunesmith.search.grid import Point
from tunesmith.space.space import Branch, Space
from tunesmith.space.variant import LAUNCH, Value

SHAPE, CONFIG = "shape.", "config."
COLUMNS = ("status", "compile_s", "binary", "shared_bytes", "registers", "spills", "samples_us")
MOST_ROWS, MOST_CELLS, MOST_BYTES = 1_000_000, 32_000_000, 256 << 20
_LONGEST_HEADER = 1 << 14
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.\s']\d{3})+")
_NEEDED = ("status", "compile_s", "samples_us")
_STATUSES = ("ok", "out_of_shared_memory", "compile_error", "wrong", "crashed", "timeout")


class Row(NamedTuple):
    samples: tuple[float, ...]  # microseconds; none if it failed
    compile_seconds: float
    binary: str

    @property
    def true_time(self) -> float:
        return statistics.median(self.samples) if self.samples else math.inf


@dataclass(frozen=True)
class Shape:
    sizes: Mapping[str, Value]
    rows: Mapping[Point, Row]
    space: Space
    optimum: float


@dataclass(frozen=True)
class Landscape:
    shapes: list[Shape]  # those on which something runs


def read_landscape(path: Path) -> Landscape:
    """Raises TunesmithError, with the line and the cause."""
    table = _read_table(path)
    sizes, axes = (
        sorted(n for n in table.columns if n.startswith(kind)) for kind in (SHAPE, CONFIG)
    )
    if missing := [name for name in _NEEDED if name not in table] + [f"{CONFIG}*"] * (not axes):
        raise TunesmithError(
            f"The first line of {path} must name the columns, and lacks {', '.join(missing)}. "
            f"It begins '{table.columns[0][:60]}'.",
            2,
        )
    keys = {name: _values(table[name].tolist()) for name in (*sizes, *axes)}
    binaries = table["binary"] if "binary" in table else [""] * len(table)
    rows: dict[Point, dict[Point, Row]] = {}
    cells = zip(table.index, *(table[name] for name in _NEEDED), binaries, strict=True)
    for (place, *texts), key in zip(cells, zip(*keys.values(), strict=True), strict=True):
        try:
            row, of_shape = _row(*texts), rows.setdefault(key[: len(sizes)], {})
            if "" in key:
                raise ValueError(f"{list(keys)[key.index('')]} is empty")
            if grouped := next(filter(_GROUPED.fullmatch, map(str, key[: len(sizes)])), None):
                raise ValueError(f"'{grouped}' must be written with no thousands separator")
            if of_shape.setdefault(key[len(sizes) :], row) != row:
                raise ValueError("an earlier line gives this shape and configuration other values")
        except ValueError as error:
            raise TunesmithError(f"{path}, line {place + 2}: {error}.", 2) from None
    names = [name.removeprefix(SHAPE) for name in sizes]
    grid = {name.removeprefix(CONFIG): tuple(sorted(set(keys[name]))) for name in axes}
    shapes = [_shape(dict(zip(names, at, strict=True)), rows[at], grid) for at in sorted(rows)]
    if not (shapes := [shape for shape in shapes if shape.optimum < math.inf]):
        raise TunesmithError(f"{path} has no row whose status is ok.", 2)
    return Landscape(shapes)


def _read_table(path: Path) -> pandas.DataFrame:
    try:
        table = pandas.read_csv(
            io.BytesIO(_content(path)),
            sep=None,
            engine="python",
            dtype=str,
            encoding="utf-8-sig",
            keep_default_na=False,
            skip_blank_lines=False,
            index_col=False,
        )
    except (OSError, ValueError, EOFError, csv.Error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None) or error
        raise TunesmithError(
            f"{path} cannot be read as UTF-8 CSV whose first line names the columns: {cause}", 2
        ) from None
    table = table.fillna("").apply(lambda column: column.str.strip())
    table.columns = pandas.Index([_column(name) for name in table])
    if len(twice := table.columns[table.columns.duplicated()]):
        raise TunesmithError(f"{path} has two columns named {twice[0]}.", 2)
    filled: pandas.DataFrame = table[(table != "").any(axis="columns")]
    return filled


def _content(path: Path) -> bytes:
    """Its limits are checked on the bytes, as a table takes many times their memory."""
    with lzma.open(path) if path.suffix.lower() == ".xz" else path.open("rb") as file:
        if len(content := file.read(MOST_BYTES + 1)) > MOST_BYTES:
            raise TunesmithError(f"{path} holds more than {MOST_BYTES >> 20} MiB.", 2)
    content = content.rstrip(b"\r\n")
    if (rows := max(content.count(b"\n"), content.count(b"\r"))) > MOST_ROWS:
        raise TunesmithError(f"{path} has more than {MOST_ROWS:,} rows.", 2)
    header = io.BytesIO(content).readline(_LONGEST_HEADER + 1).partition(b"\r")[0]
    if len(header) > _LONGEST_HEADER:
        raise ValueError(f"that line has over {_LONGEST_HEADER:,} bytes")
    if max(rows * (1 + _separators(header)), _separators(content)) > MOST_CELLS:
        raise TunesmithError(f"{path} has more than {MOST_CELLS:,} cells.", 2)
    return content


def _separators(text: bytes) -> int:
    return max(map(text.count, b",;\t|"))


def _column(name: object) -> str:
    kind, dot, rest = str(name).strip().partition(".")
    return kind.lower() + dot + rest


def _values(texts: list[str]) -> list[Value]:
    """A column's values are all whole numbers, all truth values, or all text."""
    distinct = set(texts) - {""}
    known: dict[str, Value] = {}
    if all(text.lower() in ("true", "false") for text in distinct):
        known = {text: text.lower() == "true" for text in distinct}
    elif all(text.removeprefix("-").removesuffix(".0").isdecimal() for text in distinct):
        known = {text: int(text.removesuffix(".0")) for text in distinct}
    return [known.get(text, text) for text in texts]


def _row(status: str, compile_s: str, samples_us: str, binary: str) -> Row:
    if (status := status.lower()) not in _STATUSES:
        raise ValueError(f"the status '{status[:40]}' is none of {', '.join(_STATUSES)}")
    samples = [_number("samples_us", text) for text in samples_us.split() if status == "ok"]
    if status == "ok" and not (samples and all(samples)):
        raise ValueError("its status is ok, so samples_us must have times above zero")
    return Row(tuple(samples), _number("compile_s", compile_s or "0"), binary)


def _number(column: str, text: str) -> float:
    try:
        if 0 <= (number := float(text)) < math.inf:
            return number
    except ValueError:
        pass
    raise ValueError(f"{column} has '{text[:40]}', which is not a time such as 1.5")


def _shape(
    sizes: dict[str, Value], rows: dict[Point, Row], axes: dict[str, tuple[Value, ...]]
) -> Shape:
    def is_legal(params: Mapping[str, Value]) -> bool:
        return tuple(params[axis] for axis in axes) in rows

    space = Space((Branch(LAUNCH, axes, is_legal, listed=tuple(sorted(rows))),))
    return Shape(sizes, rows, space, min(row.true_time for row in rows.values()))
