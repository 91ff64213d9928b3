"""Reading in short turns, so that a run that is writing is never kept waiting for long."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from tunesmith.storage import location, schema
from tunesmith.storage.batches import batches
from tunesmith.storage.database import Database

Row = dict[str, Any]
Query = sa.Select[*tuple[Any, ...]]
Place = sa.URL | str | os.PathLike[str] | None

_PATIENCE = 10.0  # seconds for a lock; someone is waiting for the page
_AT_ONCE = 2000  # rows
# A process holds one SQLite lock for all of its threads. If their reads overlapped it would never
# be let go, and a writer in another process would starve.
_ONE_AT_A_TIME = threading.RLock()


class Reader(Database):
    def __init__(self, place: Place = None) -> None:
        super().__init__(place, patience=_PATIENCE)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        turn = _ONE_AT_A_TIME if location.file_of(self.url) else nullcontext()
        with turn, super().read() as connection:
            yield connection

    def has(self, table: sa.Table) -> bool:
        return schema.has(table, self.format)

    def column(self, wanted: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        return schema.column(wanted, self.format)

    def rows(self, query: Query) -> list[Row]:
        with self.read() as connection:
            result = connection.execute(query)
            names = list(result.keys())
            return [dict(zip(names, row, strict=True)) for row in result.all()]

    def rows_among(
        self, query: Query, column: sa.ColumnElement[Any], values: Iterable[Any]
    ) -> list[Row]:
        wanted = batches(dict.fromkeys(values))
        return [row for batch in wanted for row in self.rows(query.where(column.in_(batch)))]

    def first(self, query: Query) -> Row | None:
        return next(iter(self.rows(query.limit(1))), None)

    def value(self, query: Query) -> Any:
        with self.read() as connection:
            return connection.scalar(query)


@dataclass
class Stored:
    """A query's rows, read a part at a time. A page has the latest first."""

    reader: Reader
    query: Query
    key: sa.ColumnElement[Any]  # unique, and selected under its own name
    finish: Callable[[list[Row]], list[Row]] = list
    known_count: int | None = None

    @cached_property
    def count(self) -> int:
        if self.known_count is not None:
            return self.known_count
        return int(self.reader.value(sa.select(sa.func.count()).select_from(self._keys.subquery())))

    def page(self, offset: int, limit: int) -> list[Row]:
        if offset >= self.count:
            return []
        # Keys first: an index alone then passes over the rows before the page.
        latest = self._keys.order_by(self.key.desc()).offset(offset)
        keys = self.reader.rows(latest.limit(min(limit, self.count - offset)))
        wanted = self.query.where(self.key.in_([row[self._name] for row in keys]))
        return self.finish(self.reader.rows(wanted.order_by(self.key.desc())))

    def __iter__(self) -> Iterator[Row]:
        ahead = in_order = self.query.order_by(self.key).limit(_AT_ONCE)
        while rows := self.reader.rows(ahead):
            ahead = in_order.where(self.key > rows[-1][self._name])
            yield from self.finish(rows)

    @property
    def _name(self) -> str:
        return str(self.key.name)

    @property
    def _keys(self) -> Query:
        return self.query.with_only_columns(self.key)
