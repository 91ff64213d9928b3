"""Imports torch once, then forks a fresh trial process whenever its sandbox asks for one.

Arguments: the descriptor of the control socket, then the modules to import ahead.
"""

import contextlib
import importlib
import os
import pickle
import signal
import socket
import sys
from multiprocessing.connection import Connection
from typing import NoReturn

from tunesmith.workers.errors import TrialError, describe
from tunesmith.workers.lifetime import die_with_parent


def main() -> None:
    # As an exception, so that the running trial is ended on the way out.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    die_with_parent(signal.SIGTERM)
    control = socket.socket(fileno=int(sys.argv[1]))
    for module in sys.argv[2:]:
        importlib.import_module(module)
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        if (pid := os.fork()) == 0:
            control.close()
            _serve(Connection(descriptors[0]))
        os.close(descriptors[0])
        try:
            control.send(b"%d" % pid)
            exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)  # compilers that it started
        control.send(b"%d" % exit_code)


def _serve(connection: Connection) -> NoReturn:
    """Answer each pickled call with ("ok", its pickled result) or (status, reason)."""
    try:
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        die_with_parent()
        os.set_inheritable(connection.fileno(), False)
        sys.path.extend(folder for folder in connection.recv() if folder not in sys.path)
        while True:
            call = connection.recv_bytes()
            try:
                connection.send(("ok", pickle.dumps(pickle.loads(call)())))
            except Exception as error:
                status = error.status if isinstance(error, TrialError) else "failed"
                connection.send((status, describe(error)))
    finally:
        os._exit(1)


if __name__ == "__main__":
    main()
