"""Telling the database that a job is alive, and how far it has come."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict

from tunesmith.report.progress import Progress
from tunesmith.storage.errors import StorageError
from tunesmith.storage.journal import Journal

_SECONDS = 2.0


@contextmanager
def heartbeat(journal: Journal, progress: Progress) -> Iterator[None]:
    """From a thread, as the job's loop may be busy for longer than a lease lasts."""
    ended = threading.Event()

    def beat() -> None:
        while not ended.wait(_SECONDS):
            with suppress(StorageError):  # the job's own next write reports it
                journal.beat(progress.to_json(), asdict(progress.spent()))

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
