"""Reading and replacing a user's files."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from tunesmith.errors import TunesmithError

MOST_BYTES = 1 << 20  # the largest file that vLLM or SGLang ships has 8 KiB
_SQLITE_HEADER = b"SQLite format 3\0"


def read(path: Path) -> bytes:
    if len(content := head(path, MOST_BYTES + 1)) > MOST_BYTES:
        raise TunesmithError(f"{path} is over the limit of {MOST_BYTES >> 20} MiB.")
    return content


def holds(path: Path, text: str) -> bool:
    content = text.encode()
    return head(path, len(content) + 1) == content


def is_database(path: Path) -> bool:
    return os.path.isfile(path) and head(path, len(_SQLITE_HEADER)) == _SQLITE_HEADER


def head(path: Path, length: int) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(length)
    except OSError as error:
        raise TunesmithError(f"{path} cannot be read: {error.strerror}.") from None


def write(path: Path, text: str) -> None:
    """A server that starts meanwhile sees the old file or the new one."""
    real = Path(os.path.realpath(path))
    draft = real.parent / f".tunesmith-{os.getpid()}"
    try:
        real.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(text, encoding="utf-8")
        if real.exists():
            shutil.copymode(real, draft)
        draft.replace(real)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise TunesmithError(f"{path} cannot be written: {error.strerror}.") from None
