"""Opening a database: connections, transactions, and the check of its format."""

import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from tunesmith.storage import location, postgres, schema, sqlite
from tunesmith.storage.errors import InterruptedTransaction, NoDatabaseError, StorageError

PATIENCE = 60.0  # seconds to wait for a lock or a restart; dozens of jobs may share one file


class Database:
    """One database. A writer creates and migrates it; a reader never changes it."""

    def __init__(
        self,
        where: sa.URL | str | os.PathLike[str] | None = None,
        *,
        writable: bool = False,
        patience: float = PATIENCE,
        heard: Callable[[], None] | None = None,
    ) -> None:
        """`heard` gets each sign that a server is alive, for a caller that judges its silence."""
        self._heard = heard
        self.url = where if isinstance(where, sa.URL) else location.resolve(where)
        self.name = location.display(self.url)
        self._file = location.file_of(self.url)
        self._patience, self._has_answered = patience, False
        with self.explained():
            self.is_snapshot = bool(self._file and sqlite.is_snapshot(self._file))
            self._engine = self._new_engine(writable)
        weakref.finalize(self, self._engine.dispose).atexit = False
        self.format = schema.REVISIONS[-1]
        if writable:
            self._migrate()
        else:
            self.format = self._stored_format()

    def select(self, table: sa.Table) -> sa.Select[Any]:
        return schema.select(table, self.format)

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with self.explained(), self._connect(self._patience) as connection:
            yield connection

    @contextmanager
    def read_at_one_moment(self) -> Iterator[sa.Connection]:
        """Its queries see nothing that is committed meanwhile. SQLite's writers wait for it."""
        with self.read() as connection:
            if self._file:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def write(
        self, *, alone: bool = False, wait: bool = True, may_pause: bool = False
    ) -> Iterator[sa.Connection]:
        """One transaction, committed at the end. Those that are `alone` take turns.

        Without `wait`, a server that is away is an error at once. Without `may_pause`, a server
        takes a long gap between statements for a client that has frozen.
        """
        patience = self._patience if wait else 0
        with self.explained(), self._connect(patience) as connection, connection.begin():
            if self._file:
                # A deferred transaction that reads first fails at once when another writes.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                postgres.limit_silence(connection, may_pause=may_pause)
                if alone:
                    postgres.lock(connection)
            yield connection

    def disconnect(self) -> None:
        """From a server, until the next query."""
        if not self._file:
            self._engine.dispose()

    def _connect(self, patience: float) -> sa.Connection:
        if self._file:
            return self._engine.connect()
        connection = postgres.connect(self._engine, patience, has_answered=self._has_answered)
        self._has_answered = True
        return connection

    def _new_engine(self, writable: bool) -> sa.Engine:
        file = self._file
        if file is None:
            return postgres.engine(self.url, self._heard)
        if writable and self.is_snapshot:
            raise StorageError(
                f"{file} is a snapshot, which never changes. Name a database with --db; "
                "`tunesmith import` adds a snapshot to one."
            )
        if writable:
            location.require_writable(file)
            file.parent.mkdir(parents=True, exist_ok=True)
        elif not file.exists():
            raise self._absent()
        return sqlite.engine(
            file, writable=writable, immutable=self.is_snapshot, patience=self._patience
        )

    def _absent(self) -> NoDatabaseError:
        return NoDatabaseError(
            f"Nothing is stored at {self.name} yet. Run `tunesmith tune SCRIPT` first."
        )

    def _revision(self, connection: sa.Connection) -> str | None:
        if not (sqlite if self._file else postgres).has_table(connection, schema.VERSION_TABLE):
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
        with self.read() as connection:
            if self._revision(connection) == self.format:
                return
        with self.write(alone=True) as connection:
            if self._revision(connection) != self.format:
                from tunesmith.storage import migrations  # Alembic is slow to import

                migrations.upgrade(connection)

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except ModuleNotFoundError as error:
            raise StorageError(
                f"The database {self.name} needs the package '{error.name}'. Install it with pip."
            ) from None
        except (sa.exc.SQLAlchemyError, OSError, ValueError, RecursionError) as error:
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            kind = InterruptedTransaction if postgres.is_interruption(error) else StorageError
            raise kind(f"The database {self.name} cannot be used: {cause}") from None
