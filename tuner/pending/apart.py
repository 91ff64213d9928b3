"""Reading a stored row in a child process first, with limited time and memory.

torch's shape functions can crash on bad arguments, and sympy can be kept busy for ever.
"""

import logging
import multiprocessing
import resource
from collections.abc import Callable
from multiprocessing.connection import Connection

import psutil
import torch

from tunesmith.workers.errors import describe

_MOST_SECONDS, _MOST_BYTES = 120, 4 << 30


def check_apart(check: Callable[[], None]) -> None:
    """Raises ValueError unless it returns."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=_report_fault, args=[check, theirs], daemon=True)
    child.start()
    theirs.close()
    try:
        fault = ours.recv() if ours.poll(_MOST_SECONDS) else "checking it takes too long"
    except EOFError:
        fault = "an operator crashes on its arguments"
    finally:
        child.kill()
        child.join()
        ours.close()
    if fault:
        raise ValueError(fault)


def _report_fault(check: Callable[[], None], pipe: Connection) -> None:
    torch.set_num_threads(1)  # the parent's threads are not here
    logging.disable()  # torch would print a traceback for each refusal
    # Not its address space, of which CUDA reserves far more than it uses.
    limits = [psutil.Process().memory_info().data + _MOST_BYTES]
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
