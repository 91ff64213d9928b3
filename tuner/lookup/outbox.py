"""Writing misses in the background, if it can be done. The program never hears of a failure."""

import atexit
import os
import random
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import sqlalchemy as sa

from tunesmith.storage import misses
from tunesmith.storage.database import Database
from tunesmith.storage.misses import Sighting

_PATIENCE = 0.5  # seconds for a lock, and for all the writes at the program's exit
_MOST_DELAY = 2.0  # random, so that a crowd's counting does not lock out its lookups
_TRIES = 3


class Outbox:
    def __init__(self) -> None:
        self._start_afresh()
        os.register_at_fork(after_in_child=self._start_afresh)

    def _start_afresh(self) -> None:
        self._lock, self._hurry = threading.Lock(), threading.Event()
        self._waiting: dict[sa.URL, dict[tuple[str, str], Sighting]] = {}
        self._writer: threading.Thread | None = None

    def post(self, url: sa.URL, seen: Sighting) -> None:
        with self._lock:
            waiting, place = self._waiting.setdefault(url, {}), (seen.target.key, seen.key)
            waiting[place] = _joined(waiting[place], seen) if place in waiting else seen
            if seen.definition and seen.kind == "graph":
                self._hurry.set()  # or the next process would trace it too
            if self._writer is None:
                writer = threading.Thread(target=self._write_all, daemon=True)
                with suppress(RuntimeError):  # no thread is to be had, as while Python exits
                    writer.start()
                    self._writer = writer

    def flush(self, patience: float = _PATIENCE) -> None:
        if writer := self._writer:
            self._hurry.set()
            writer.join(patience)

    def _write_all(self) -> None:
        while True:
            self._hurry.wait(_random_delay())
            with self._lock:
                taken, self._waiting = self._waiting, {}
                self._hurry.clear()
            for url, sightings in taken.items():
                _write(url, [*sightings.values()])
            with self._lock:
                if not self._waiting:
                    self._writer = None
                    return


def _random_delay() -> float:
    return random.SystemRandom().uniform(0, _MOST_DELAY)  # the program's seed is its own


def _joined(first: Sighting, second: Sighting) -> Sighting:
    return replace(
        first,
        count=first.count + second.count,
        sizes=[*first.sizes, *second.sizes],
        definition=first.definition or second.definition,
    )


def _write(url: sa.URL, sightings: list[Sighting]) -> None:
    for _ in range(_TRIES):
        with suppress(Exception):
            # As a reader first: a file that has gone is not made again.
            reader = Database(url, patience=_PATIENCE)
            wanted = [*_wanted(reader, sightings)]
            reader.disconnect()
            if wanted:
                misses.record(Database(url, writable=True, patience=_PATIENCE), wanted)
            return
        time.sleep(_random_delay())


def _wanted(reader: Database, sightings: list[Sighting]) -> Iterator[Sighting]:
    """A second definition would undo what a job has said of the first."""
    for seen in sightings if misses.may_record(reader) else ():
        standing = seen.definition and misses.standing(reader, seen.target.key, seen.key)
        if standing != "unrecordable":
            yield replace(seen, definition=None) if standing == "known" else seen


def program_name() -> str:
    return os.path.basename(sys.argv[0]) if sys.argv and sys.argv[0] else "python"


outbox = Outbox()
atexit.register(outbox.flush)
