"""Connecting to a SQLite file, which may be a snapshot."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import sqlalchemy as sa

SNAPSHOT_MARK = 0x74736E70  # a snapshot's application_id: "tsnp"
_IMMUTABLE = "mode=ro&immutable=1"  # takes no lock, and looks for no journal


def engine(file: Path, *, writable: bool, immutable: bool, patience: float) -> sa.Engine:
    # Readers ask for "rw", which never creates a file and falls back to read-only by itself:
    # "ro" could not roll back the journal that a killed writer leaves.
    mode = _IMMUTABLE if immutable else "mode=rwc" if writable else "mode=rw"
    uri = f"{file.as_uri()}?{mode}"

    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(uri, uri=True, timeout=patience, isolation_level=None)
        connection.execute("PRAGMA foreign_keys = ON" if writable else "PRAGMA query_only = ON")
        return connection

    # A connection per use: it costs microseconds, and is safe across threads and forks.
    return sa.create_engine("sqlite://", creator=connect, poolclass=sa.NullPool)


def has_table(connection: sa.Connection, name: str) -> bool:
    return sa.inspect(connection).has_table(name)


def is_snapshot(file: Path) -> bool:
    # Through SQLite, since closing the file ourselves would drop this process's locks on it.
    uri = f"{file.as_uri()}?{_IMMUTABLE}"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as connection:
        return bool(connection.execute("PRAGMA application_id").fetchone()[0] == SNAPSHOT_MARK)
    return False
