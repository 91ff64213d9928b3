"""Recording sizes that no plan was tuned for, in the background and only if it can be done."""

import atexit
import threading
import time
from contextlib import suppress

import sqlalchemy as sa

from tunesmith.digest import digest
from tunesmith.space.ranges import Sizes, octaves
from tunesmith.storage.database import Database
from tunesmith.storage.errors import StorageError
from tunesmith.storage.journal import add_task
from tunesmith.storage.records import MISS, TaskRecord
from tunesmith.storage.schema import REVISIONS
from tunesmith.target import Target

_PATIENCE = 0.5  # seconds for a lock, and for all the writes at the program's exit
_writers: list[threading.Thread] = []


class Misses:
    """One graph's. The first size in each power of two stands for the rest."""

    def __init__(self, url: sa.URL, target: Target, graph_key: str, name: str) -> None:
        self._url, self._target, self._graph_key, self._name = url, target, graph_key, name
        self._recorded: set[Sizes] = set()

    def record(self, sizes: Sizes) -> None:
        if octaves(sizes) not in self._recorded:
            self._recorded.add(octaves(sizes))
            writer = threading.Thread(target=self._write, args=[sizes], daemon=True)
            with suppress(RuntimeError):  # no thread is to be had, as while Python exits
                writer.start()
                _writers.append(writer)

    def _write(self, sizes: Sizes) -> None:
        key = digest(MISS, self._graph_key, octaves(sizes))
        miss = TaskRecord(key, MISS, self._name, {"graph": self._graph_key, "sizes": sizes})
        with suppress(StorageError):
            # A file that has gone is not made again, nor an older format taken from its readers.
            if Database(self._url, patience=_PATIENCE).format == REVISIONS[-1]:
                database = Database(self._url, writable=True, patience=_PATIENCE)
                add_task(database, self._target, miss)


@atexit.register
def _wait_for_writers() -> None:
    deadline = time.monotonic() + _PATIENCE
    for writer in _writers:
        writer.join(max(deadline - time.monotonic(), 0))
