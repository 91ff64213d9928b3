"""Reading a stored row in a child process first, with limited time and memory.

torch's shape functions can crash on bad arguments, and sympy can be kept busy for ever.
"""

import logging
import multiprocessing
import os
import resource
import signal
from collections.abc import Callable
from multiprocessing.connection import Connection
from unittest import mock

import psutil
import torch

from tunesmith.pending.errors import NotHere
from tunesmith.workers.errors import describe

_MOST_SECONDS, _MOST_BYTES = 120, 4 << 30


def check_apart(check: Callable[[], None]) -> None:
    """Raises ValueError unless it returns, or NotHere where the machine may be to blame."""
    # A fake CUDA tensor opens any GPU that it sees, which a fork of this process could not do.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tunesmith.pending.graphs"])
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=_report_fault, args=[check, _MOST_BYTES, theirs], daemon=True)
    with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES=""):
        child.start()
    theirs.close()
    try:
        if not ours.poll(_MOST_SECONDS):
            raise NotHere("checking it takes too long")
        fault = ours.recv()
    except EOFError:
        child.join()
        if child.exitcode in (-signal.SIGKILL, -signal.SIGTERM):
            raise NotHere("its check was killed") from None
        fault = "an operator crashes on its arguments"
    finally:
        child.kill()
        child.join()
        ours.close()
    if fault:
        raise ValueError(fault)


def _report_fault(check: Callable[[], None], most_bytes: int, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends it
    torch.set_num_threads(1)  # the parent's threads are not here
    logging.disable()  # torch would print a traceback for each refusal
    limits = [psutil.Process().memory_info().data + most_bytes]
    limits += [each for each in resource.getrlimit(resource.RLIMIT_DATA) if each >= 0]
    resource.setrlimit(resource.RLIMIT_DATA, (min(limits), min(limits)))
    try:
        check()
    except MemoryError:
        pipe.send("checking it takes too much memory")
    except Exception as error:
        pipe.send(str(error) if type(error) is ValueError else describe(error))
    else:
        pipe.send(None)
