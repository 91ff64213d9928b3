"""A mark in a database's history of plans, up to which all ranks of a job read."""

from typing import Any

import sqlalchemy as sa

from tunesmith.storage.database import Database
from tunesmith.storage.schema import plans

NOTHING = "0"
_ROW = sa.select(plans.c.id, plans.c.created)


def latest(database: Database) -> str:
    """Plans are written one transaction at a time, so none with a lower id can follow."""
    return _mark(database, _ROW.order_by(plans.c.id.desc()).limit(1))


def last_plan(database: Database, mark: str) -> int:
    """Its id. For a mark of another database, such as another node's file, this one's latest."""
    if _mark(database, _ROW.filter_by(id=_id_in(mark))) == mark:
        return _id_in(mark)
    return _id_in(latest(database))


def _id_in(mark: str) -> int:
    return int(mark.partition(" ")[0])


def _mark(database: Database, query: sa.Select[Any]) -> str:
    with database.read() as connection:
        row = connection.execute(query).first()
    return f"{row.id} {row.created}" if row else NOTHING
