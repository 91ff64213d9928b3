"""Column types that give back the same values from SQLite and from PostgreSQL."""

import json
import math
import re
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

# PostgreSQL takes strict JSON only, but keeps its text. Python writes none of these numerals.
_NUMERALS = {"Infinity": "1e999", "NaN": "0e999"}
_STRING_OR_CONSTANT = re.compile(r'"(?:[^"\\]|\\.)*"|Infinity|NaN')


class Text(sa.TypeDecorator[str]):
    """A NUL, or a file name's undecodable byte, is stored as its escape."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and value.encode(errors="backslashreplace").decode().replace("\0", r"\x00")


class Double(sa.TypeDecorator[float]):
    """NaN is stored as null, which is what SQLite makes of it."""

    impl = sa.Double
    cache_ok = True

    def process_bind_param(self, value: float | None, dialect: sa.Dialect) -> float | None:
        return None if value is None or math.isnan(value) else value


class Moment(sa.TypeDecorator[datetime]):
    """In UTC, whatever the server's zone."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


def to_strict_json(data: Any) -> str:
    try:
        return json.dumps(data, allow_nan=False)
    except ValueError:
        return _STRING_OR_CONSTANT.sub(lambda m: _NUMERALS.get(m[0], m[0]), json.dumps(data))


def from_strict_json(text: str | bytes) -> Any:
    return json.loads(text, parse_float=lambda n: math.nan if n == _NUMERALS["NaN"] else float(n))
