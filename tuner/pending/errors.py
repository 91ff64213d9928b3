"""Why a miss is not tuned."""

from collections.abc import Iterator
from contextlib import contextmanager

from tunesmith.storage.errors import StorageError
from tunesmith.workers.errors import describe


class NeedsCapture(Exception):
    """No job can tune it from what is stored."""


class NotHere(Exception):
    """Another job may: later, on another machine, or with other options."""


@contextmanager
def refusing() -> Iterator[None]:
    """Whatever a stored row makes go wrong inside is that row's fault, unless it may pass."""
    try:
        yield
    except (NeedsCapture, NotHere, StorageError):
        raise
    except (OSError, MemoryError) as error:
        raise NotHere(f"it cannot be read just now ({describe(error)})") from None
    except Exception as error:
        why = str(error)[:300] if type(error) is ValueError else describe(error)
        raise NeedsCapture(f"its stored form is refused: {why}") from None
