"""Adding rows, in the same words on either kind of database."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from tunesmith.storage.records import Target
from tunesmith.storage.schema import targets


def insert(connection: sa.Connection, table: sa.Table, /, **values: Any) -> int:
    key = connection.execute(table.insert(), values).inserted_primary_key
    assert key is not None
    return int(key[0])


def insert_if_new(
    connection: sa.Connection, table: sa.Table, rows: Sequence[Mapping[str, Any]]
) -> int:
    """Returns how many were."""
    on_sqlite = connection.dialect.name == "sqlite"
    statement = (
        sqlite.insert(table) if on_sqlite else postgresql.insert(table)
    ).on_conflict_do_nothing()
    if not rows:
        return 0
    return connection.execute(
        statement, rows, execution_options={"preserve_rowcount": True}
    ).rowcount


def add_target(connection: sa.Connection, target: Target) -> None:
    insert_if_new(connection, targets, [{"key": target.key, "description": target.to_json()}])


def without_id(row: Mapping[Any, Any]) -> dict[str, Any]:
    """A row to be added under a new id."""
    values = dict(row)
    values.pop("id", None)
    return values
