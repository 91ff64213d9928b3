"""Rows as CSV and as JSON, a piece at a time, since there may be millions."""

import csv
import io
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import chain
from typing import Any

from tunesmith.dashboards.reader import Row
from tunesmith.storage.batches import batches
from tunesmith.storage.spreadsheets import inert


def encoded(text: str) -> bytes:
    """Stored JSON may hold half of a surrogate pair."""
    return text.encode(errors="backslashreplace")


def to_json(data: Any) -> str:
    return json.dumps(_plain(data))


def _plain(data: Any) -> Any:
    match data:
        case float():
            return data if math.isfinite(data) else None
        case dict():
            return {key: _plain(value) for key, value in data.items()}
        case list() | tuple():
            return [*map(_plain, data)]
        case datetime():
            return data.isoformat()
    return data


def as_json(tables: Mapping[str, Iterable[Row]]) -> Iterator[bytes]:
    """An object with a list of rows for each table."""
    for place, (name, rows) in enumerate(tables.items()):
        yield encoded(f"{',' if place else '{'}{to_json(name)}: [")
        for later, piece in enumerate(batches(rows)):
            yield encoded(("," if later else "") + to_json(piece)[1:-1])
        yield b"]"
    yield b"}\n"


def as_csv(rows: Iterable[Row], headings_if_empty: Sequence[str]) -> Iterator[bytes]:
    pieces = batches(rows)
    first = next(pieces, [])
    names = [*first[0]] if first else headings_if_empty
    yield _lines([names])
    for piece in chain([first], pieces):
        yield _lines([row[name] for name in names] for row in piece)


def _lines(rows: Iterable[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return encoded(text.getvalue())


def _cell(value: Any) -> Any:
    return to_json(value) if isinstance(value, dict | list) else inert(_plain(value))
