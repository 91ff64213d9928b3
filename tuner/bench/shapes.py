"""A CSV file of shapes: a column for each parameter, and a row for each case."""

import csv
import io
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch

from tunesmith.errors import TunesmithError

_MOST_BYTES = 1 << 20
_SEPARATORS = ",;\t|"
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?")
# 1.024 may mean 1024, and 1.05E+06 is what a spreadsheet leaves of 1048576.
_DOUBTFUL = re.compile(
    r"[-+]?([1-9]\d{0,2}([,.\s'\u2019]\d{3})+([.,]\d+)?|\d*,\d+|[\d.,]+e\+?0*([3-9]|[1-9]\d+))"
)
_SHORT_DTYPE = re.compile(r"^(b?f)p?(?=16|32|64)")

Line = tuple[int, list[str]]


def read_shapes(path: Path, parameters: Collection[str]) -> list[dict[str, Any]]:
    """The columns that `parameters` name. Raises TunesmithError, with the line and the cause."""
    (_, header), *lines = _table(path, parameters)
    names = [_parameter(cell, parameters) for cell in header]
    if twice := next((name for name in names if name and names.count(name) > 1), None):
        raise TunesmithError(f"{path} has two columns named {twice}.", 2)
    places = {name: at for at, name in enumerate(names) if name}
    rows: list[dict[str, Any]] = []
    for number, cells in lines:
        try:
            if any(cells[len(header) :]):
                raise ValueError("it has more cells than there are columns")
            texts = {name: "".join(cells[at : at + 1]) for name, at in places.items()}
            rows.append({name: _value(name, text) for name, text in texts.items()})
            for name, value in rows[-1].items():
                if _kind(value) is not _kind(rows[0][name]):
                    first = lines[0][1][names.index(name)]
                    raise ValueError(f"{name} is {texts[name]!r}, but {first!r} in the first row")
        except ValueError as error:
            raise TunesmithError(f"{path}, line {number}: {error}.", 2) from None
    if not rows:
        raise TunesmithError(f"{path} has no row under its header.", 2)
    return rows


def _table(path: Path, parameters: Collection[str]) -> list[Line]:
    """From the line that names the most parameters, so that a title above it is left out."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            if len(text := file.read(_MOST_BYTES + 1)) > _MOST_BYTES:
                raise TunesmithError(f"{path} is larger than {_MOST_BYTES >> 20} MB.", 2)
        readings = [_lines(text, separator) for separator in _SEPARATORS]
    except (OSError, ValueError, csv.Error) as error:
        cause = getattr(error, "strerror", None) or error
        raise TunesmithError(f"{path} cannot be read as UTF-8 CSV: {cause}", 2) from None
    named = {
        (reading, at): len({_parameter(cell, parameters) for cell in cells} - {None})
        for reading, lines in enumerate(readings)
        for at, (_, cells) in enumerate(lines)
    }
    if not any(named.values()):
        raise TunesmithError(f"{path} has no header that names any of {', '.join(parameters)}.", 2)
    reading, at = max(named, key=named.__getitem__)
    return readings[reading][at:]


def _lines(text: str, separator: str) -> list[Line]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    stripped = ([cell.strip() for cell in cells] for cells in reader)
    return [(reader.line_num, cells) for cells in stripped if any(cells)]


def _parameter(heading: str, parameters: Collection[str]) -> str | None:
    spelled = heading.casefold().replace(" ", "_")
    alike = (name for name in parameters if name.casefold() == spelled)
    return heading if heading in parameters else next(alike, None)


def _value(name: str, text: str) -> Any:
    word = text.lower()
    if not word:
        raise ValueError(f"{name} is empty")
    if _DOUBTFUL.fullmatch(word):
        raise ValueError(
            f"{name} is '{text}', which is ambiguous. Write a whole number as 1024, with all of "
            "its digits, and a fraction as 0.5 or 1.0240"
        )
    if _NUMBER.fullmatch(word):
        return int(number) if (number := float(word)).is_integer() else number
    if word in ("true", "false"):
        return word == "true"
    dtype = vars(torch).get(_SHORT_DTYPE.sub(r"\1loat", word.removeprefix("torch.")))
    return dtype if isinstance(dtype, torch.dtype) else text


def _kind(value: Any) -> type:
    return float if type(value) is int else type(value)
