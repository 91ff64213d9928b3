"""The error that users see."""

from collections.abc import Iterator
from contextlib import contextmanager

from tunesmith.storage.errors import StorageError
from tunesmith.workers.errors import ClusterError, NoDevice


class TunesmithError(Exception):
    """A request that cannot be carried out. The message says why, and what to do."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class NoDeviceError(TunesmithError):
    """No node has the target's model and versions."""


@contextmanager
def explained() -> Iterator[None]:
    """Users need to know of one kind of error only."""
    try:
        yield
    except NoDevice as error:
        raise NoDeviceError(str(error)) from None
    except (StorageError, ClusterError) as error:
        raise TunesmithError(str(error)) from None
