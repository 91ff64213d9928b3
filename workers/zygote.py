"""Imports torch and the compilers once, then forks a trial process whenever its sandbox asks.

Arguments: the descriptor of the control socket, the device, then the modules to import ahead.
"""

import contextlib
import ctypes
import importlib
import os
import pickle
import signal
import socket
import sys
from multiprocessing.connection import Connection
from typing import Any, NoReturn

from tunesmith.workers.errors import CANNOT_IMPORT, TrialError
from tunesmith.workers.importing import lasting_imports
from tunesmith.workers.lifetime import die_with_parent

_WARY = "--wary"  # after the modules, once importing them ahead has proved unsafe


def main() -> None:
    # As an exception, so that the running trial is ended on the way out.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    die_with_parent(signal.SIGTERM)
    descriptor, device, *modules = sys.argv[1:]
    is_wary = _WARY in modules
    _preload(["torch"] if is_wary else modules, device)
    if not is_wary and _has_touched_cuda():
        os.execv(sys.executable, [*sys.orig_argv, _WARY])
    control = socket.socket(fileno=int(descriptor))
    control.send(b"%d" % (not is_wary))
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        if (pid := os.fork()) == 0:
            control.close()
            _serve(Connection(descriptors[0]), modules[:-1] if is_wary else [], device)
        os.close(descriptors[0])
        try:
            control.send(b"%d" % pid)
            exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)  # compilers that it started
        control.send(b"%d" % exit_code)


def _preload(modules: list[str], device: str) -> None:
    # A module that asks whether there is a GPU then gets its answer without starting CUDA.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    with lasting_imports():
        for name in modules:
            if warm_up := getattr(importlib.import_module(name), "warm_up", None):
                warm_up(device)


def _has_touched_cuda() -> bool:
    """If so, no forked process could use it. Until it is started, the driver refuses to count."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)


def _serve(connection: Connection, modules: list[str], device: str) -> NoReturn:
    """Answer each pickled call with ("ok", its pickled result) or (status, reason)."""
    try:
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        die_with_parent()
        os.set_inheritable(connection.fileno(), False)
        sys.path.extend(folder for folder in connection.recv() if folder not in sys.path)
        _preload(modules, device)
        while True:
            call = connection.recv_bytes()
            try:
                connection.send(("ok", pickle.dumps(_unpickled(call)())))
            except Exception as error:
                failure = TrialError.of(error)
                connection.send((failure.status, failure.reason))
    finally:
        os._exit(1)


def _unpickled(call: bytes) -> Any:
    try:
        return pickle.loads(call)
    except ModuleNotFoundError as error:
        raise TrialError("failed", f"{CANNOT_IMPORT}{error.name}") from None


if __name__ == "__main__":
    main()
