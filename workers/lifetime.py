"""Making sure that a process does not outlive the one that started it."""

import ctypes
import signal
import sys
from collections.abc import Collection
from contextlib import suppress

import psutil

_PR_SET_PDEATHSIG = 1
_EXIT_SECONDS = 3


def die_with_parent(how: signal.Signals = signal.SIGKILL) -> None:
    """Have the kernel signal this process when the thread that started it ends."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(how))


def kill_all(processes: Collection[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(list(processes), _EXIT_SECONDS)
