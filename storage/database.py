"""Opening a database: connections, transactions, and the check of its format."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from tunesmith.storage import location, schema
from tunesmith.storage.errors import NoDatabaseError, StorageError

PATIENCE = 60.0  # seconds to wait for a lock; dozens of jobs may share one file
_CONNECT_SECONDS = 5
_MIGRATION_LOCK = 0x74756E65  # any number that all of our PostgreSQL sessions agree on


class Database:
    """One database. A writer creates and migrates it; a reader never changes it."""

    def __init__(
        self,
        where: sa.URL | str | os.PathLike[str] | None = None,
        *,
        writable: bool = False,
        patience: float = PATIENCE,
    ) -> None:
        self.url = where if isinstance(where, sa.URL) else location.resolve(where)
        self.name = location.display(self.url)
        self._file = location.file_of(self.url)
        with self._explained():
            self._engine = self._connect(writable, patience)
        self._format = schema.REVISIONS[-1]
        if writable:
            self._migrate()
        else:
            self._format = self._stored_format()

    def select(self, table: sa.Table) -> sa.Select[Any]:
        """All of a table's columns, with nulls for those that this database is too old to have."""
        columns = [
            sa.null().label(each.name) if each.info.get("since", "") > self._format else each
            for each in table.columns
        ]
        return sa.select(*columns).select_from(table)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with self._explained(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """One transaction, committed at the end."""
        with self._explained(), self._engine.begin() as connection:
            if self._file:
                # A deferred transaction that reads first fails at once when another writes.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def _connect(self, writable: bool, patience: float) -> sa.Engine:
        file = self._file
        if file is None:
            return sa.create_engine(
                self.url, pool_pre_ping=True, connect_args={"connect_timeout": _CONNECT_SECONDS}
            )
        if writable and file == location.default_path():
            file.parent.mkdir(parents=True, exist_ok=True)
        if writable and not file.parent.is_dir():
            raise StorageError(f"The database's folder {file.parent} does not exist.")
        if not writable and not file.exists():
            raise self._absent()
        # A connection per use: it costs microseconds, and is safe across threads and forks.
        return sa.create_engine(
            "sqlite://", creator=lambda: _open_file(file, writable, patience), poolclass=sa.NullPool
        )

    def _absent(self) -> NoDatabaseError:
        return NoDatabaseError(
            f"Nothing is stored at {self.name} yet. Run `tunesmith tune SCRIPT` first."
        )

    def _revision(self, connection: sa.Connection) -> str | None:
        if not sa.inspect(connection).has_table(schema.VERSION_TABLE):
            return None
        versions = sa.table(schema.VERSION_TABLE, sa.column("version_num"))
        revision: str | None = connection.scalar(sa.select(versions))
        if revision is not None and revision not in schema.REVISIONS:
            raise StorageError(
                f"The database {self.name} was written by a newer tunesmith (format {revision}; "
                f"this one reads up to {schema.REVISIONS[-1]}). Upgrade tunesmith, or use "
                "another database."
            )
        return revision

    def _stored_format(self) -> str:
        with self.read() as connection:
            if (revision := self._revision(connection)) is None:
                raise self._absent()
            return revision

    def _migrate(self) -> None:
        with self.write() as connection:
            if not self._file:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            if self._revision(connection) != schema.REVISIONS[-1]:
                from tunesmith.storage import migrations  # Alembic is slow to import

                migrations.upgrade(connection)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except ModuleNotFoundError as error:
            raise StorageError(
                f"The database {self.name} needs the package '{error.name}'. Install it with pip."
            ) from None
        except (sa.exc.SQLAlchemyError, OSError, ValueError) as error:
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            raise StorageError(f"The database {self.name} cannot be used: {cause}") from None


def _open_file(file: Path, writable: bool, patience: float) -> sqlite3.Connection:
    # Readers ask for "rw", which never creates a file and falls back to read-only by itself:
    # "ro" could not roll back the journal that a killed writer leaves.
    connection = sqlite3.connect(
        f"{file.as_uri()}?mode={'rwc' if writable else 'rw'}",
        uri=True,
        timeout=patience,
        isolation_level=None,
    )
    with closing(connection.cursor()) as cursor:
        cursor.execute("PRAGMA foreign_keys = ON" if writable else "PRAGMA query_only = ON")
    return connection
