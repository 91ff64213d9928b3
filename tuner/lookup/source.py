"""The database as a lookup sees it: within a time limit, and at one moment for all ranks."""

import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from tunesmith.digest import digest
from tunesmith.lookup.pulse import Pulse
from tunesmith.storage import location, marks, queries
from tunesmith.storage.database import Database
from tunesmith.storage.errors import NoDatabaseError, StorageError
from tunesmith.storage.schema import REVISIONS

_LOCK_PATIENCE = 1.7  # seconds
_MOST_SILENCE = 2.0  # with the imports before it, that keeps a program under 3 s
_MOST_WAIT = 15.0  # for a server that keeps answering, if only that it is busy
_STEPS = 10


class Source:
    def __init__(self, where: str | os.PathLike[str] | None, folder: str) -> None:
        self.url = location.resolve(where, folder)
        self._database: Database | None = None
        self._key = digest(location.display(self.url))
        self._pulse = Pulse(None if location.file_of(self.url) else self._key)
        self._mark: str | None = None
        self._last_plan: int | None = None
        self._awaits_ranks = False  # their store has its own time limit
        # Now, since on a crowded machine it would use up the time that the server has to answer.
        with suppress(ImportError):  # opening the database reports it
            self.url.get_dialect().import_dbapi()

    def ask[T](self, question: Callable[[Database], T]) -> T:
        answer: Future[T] = Future()

        def asking() -> None:
            try:
                answer.set_result(self._answer(question))
            except Exception as error:
                answer.set_exception(error)

        # On a thread, since no driver's time-out covers a hung mount or a silent server.
        threading.Thread(target=asking, daemon=True).start()
        deadline, silent_steps = time.monotonic() + _MOST_WAIT, 0
        # In steps, so that time in which a crowded machine runs neither thread is not counted.
        while silent_steps < _STEPS and time.monotonic() < deadline:
            before = self._pulse.reading()
            with suppress(TimeoutError):
                return answer.result(_MOST_SILENCE / _STEPS)
            is_silent = self._pulse.reading() == before and not self._awaits_ranks
            silent_steps = silent_steps + 1 if is_silent else 0
        if self._awaits_ranks:
            raise StorageError("The ranks cannot agree on their plans: their store is silent.")
        is_busy = silent_steps < _STEPS
        raise StorageError(f"The database {'is too busy' if is_busy else 'does not answer'}.")

    def choices(
        self, database: Database, target_key: str, *families: Sequence[str]
    ) -> tuple[int, list[Any]]:
        """The first family of keys that has any plans, and theirs."""
        keys = [key for family in families for key in family]
        plans = queries.current_plans(database, target_key, keys, self._last_plan)
        for place, family in enumerate(families):
            if found := [plans[key].choices for key in family if key in plans]:
                return place, found
        return 0, []

    def _answer[T](self, question: Callable[[Database], T]) -> T:
        try:
            return question(self._opened())
        finally:
            if self._database:
                self._database.disconnect()  # a fleet outnumbers a server's connections

    def _opened(self) -> Database:
        # An older format may have been migrated since, and a plan withdrawn.
        if not self._database or self._database.format != REVISIONS[-1]:
            patience = _LOCK_PATIENCE if location.file_of(self.url) else _MOST_WAIT
            try:
                self._database = Database(self.url, patience=patience, heard=self._pulse.beat)
            except NoDatabaseError:
                self._agree_with_ranks(None)
                raise
        if not self._database.is_snapshot and self._last_plan is None:
            self._agree_with_ranks(self._database)
        return self._database

    def _agree_with_ranks(self, database: Database | None) -> None:
        """The first rank to look anything up sets the mark for all."""
        if self._mark is None and "torch" in sys.modules:
            from tunesmith.compiler.ranks import first_proposed, shared_store

            try:
                if (store := self._from_ranks(shared_store)) is not None:
                    ours = marks.latest(database) if database else marks.NOTHING
                    self._mark = self._from_ranks(lambda: first_proposed(store, self._key, ours))
            except RuntimeError as error:
                cause = str(error).partition("\n")[0]
                raise StorageError(f"The ranks cannot agree on their plans: {cause}") from None
        if database and self._mark:
            self._last_plan = marks.last_plan(database, self._mark)

    def _from_ranks[T](self, request: Callable[[], T]) -> T:
        self._awaits_ranks = True
        try:
            return request()
        finally:
            self._awaits_ranks = False
