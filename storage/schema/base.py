"""What all tables share, and reading one from a database of an older format."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from tunesmith.storage.columns import Moment

# Oldest first. They let a reader check the format without Alembic.
REVISIONS = ("0001", "0002", "0003", "0004", "0005")
VERSION_TABLE = "tunesmith_version"

metadata = sa.MetaData()


def now() -> datetime:
    return datetime.now(UTC)


def select(table: sa.Table, revision: str) -> sa.Select[Any]:
    """All of a table's columns, with nulls for those that came after this revision."""
    return sa.select(*(column(each, revision) for each in table.columns)).select_from(table)


def has(table: sa.Table, revision: str) -> bool:
    return bool(table.info.get("since", "") <= revision)


def column(wanted: sa.ColumnElement[Any], revision: str) -> sa.ColumnElement[Any]:
    assert isinstance(wanted, sa.Column)
    is_missing = wanted.info.get("since", "") > revision
    return sa.cast(sa.null(), wanted.type).label(wanted.name) if is_missing else wanted


def id_column() -> sa.Column[int]:
    # SQLite numbers rows only for a key that is spelled INTEGER.
    return sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)


def created_column() -> sa.Column[datetime]:
    return sa.Column("created", Moment, nullable=False, default=now)


def added(revision: str, name: str, kind: sa.types.TypeEngine[Any]) -> sa.Column[Any]:
    """Readers migrate nothing, so in an older database they take it as null."""
    return sa.Column(name, kind, info={"since": revision})


OPTIONAL_JSON = sa.JSON(none_as_null=True)
