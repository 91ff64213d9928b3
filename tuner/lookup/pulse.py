"""Signs that a server is alive, which this user's processes on one machine share.

To a client far back in a crowd, a server that is working through it looks like a silent one.
"""

import os
import tempfile
from contextlib import suppress


class Pulse:
    def __init__(self, server_key: str | None) -> None:
        """With no key, only this process's own signs count."""
        self._beats = 0
        self._file = None
        with suppress(OSError):  # there may be no folder for temporary files
            name = f".tunesmith-pulse-{os.getuid()}-{server_key}"
            self._file = server_key and os.path.join(tempfile.gettempdir(), name)

    def beat(self) -> None:
        self._beats += 1
        if self._file:
            with suppress(OSError):
                flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
                os.close(os.open(self._file, flags, 0o600))
                os.utime(self._file, follow_symlinks=False)

    def reading(self) -> tuple[int, int]:
        """It differs after each beat."""
        with suppress(OSError):
            return self._beats, os.lstat(self._file).st_mtime_ns if self._file else 0
        return self._beats, 0
