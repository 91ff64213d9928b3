"""Importing torch and its compiler sooner, in a process of our own."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_imports() -> Iterator[None]:
    """They leave little garbage. Looking for it slows them, and unshares a fork."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # or Triton's bindings print what they take for leaks
