"""A private folder for captured values and Ray's files, which goes when its job does."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "tunesmith-"
_CLAIMED = "claimed"
_LONGEST_PARENT = 20  # characters; Ray's socket paths must fit in 107

_in_use: set[Path] = set()


@contextmanager
def workspace() -> Iterator[Path]:
    """Also removes the folders of this user's jobs that were killed."""
    parent = tempfile.gettempdir()
    if len(parent) > _LONGEST_PARENT:
        parent = "/tmp"
    for folder in Path(parent).glob(f"{_PREFIX}????????"):
        _remove_if_abandoned(folder)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    with _locked(folder, wait=True):
        try:
            (folder / _CLAIMED).touch()
            _in_use.add(folder)
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            _in_use.discard(folder)


def remove_workspaces() -> None:
    """For a process that is about to end without unwinding."""
    for folder in list(_in_use):
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _locked(folder: Path, *, wait: bool) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def _remove_if_abandoned(folder: Path) -> None:
    with suppress(OSError):
        if (folder / _CLAIMED).stat().st_uid == os.getuid():
            with _locked(folder, wait=False):
                shutil.rmtree(folder)
