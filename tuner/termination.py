"""Ending within a scheduler's grace period, even with the main thread stuck."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress

from tunesmith.workspace import remove_workspaces

_GRACE = 8.0  # seconds, of the ten that Docker gives
_EXIT_CODE = 128 + signal.SIGTERM


def exit_on_sigterm() -> None:
    """As an exception, so that the script, the workers and the private folder go with us."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(_EXIT_CODE))
    # Python runs handlers only on the main thread, but writes to this at once.
    heard, told = os.pipe()
    os.set_blocking(told, False)
    signal.set_wakeup_fd(told, warn_on_full_buffer=False)
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
    threading.Thread(target=_enforce_grace, args=[heard], daemon=True).start()


def _enforce_grace(heard: int) -> None:
    while signal.SIGTERM not in os.read(heard, 64):
        pass
    time.sleep(_GRACE)
    try:
        import psutil

        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                process.kill()
        remove_workspaces()
    finally:
        os._exit(_EXIT_CODE)
