"""Runs calls in a process that can be killed. Each Ray actor is one of these."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection

from tunesmith.workers.errors import ClusterError, Status

_MESSAGE_BYTES = 32


class Sandbox:
    """Keeps one trial process, and replaces it after any call that does not end well.

    Even an exception costs the process, since a CUDA fault spoils all later work in it.
    """

    def __init__(
        self, preload: Sequence[str], environment: Mapping[str, str], path: Sequence[str]
    ) -> None:
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._zygote = subprocess.Popen(
                [sys.executable, "-Pm", "tunesmith.workers.zygote", str(theirs.fileno()), *preload],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                env={**os.environ, **environment},
            )
        self._path = list(path)
        self._process: tuple[int, Connection] | None = None

    def call(self, pickled: bytes, limit: float) -> tuple[Status, bytes | str]:
        """("ok", the pickled result), or what went wrong and why."""
        connection = self._connection()
        try:
            connection.send_bytes(pickled)
            if connection.poll(limit):
                reply: tuple[Status, bytes | str] = connection.recv()
            else:
                reply = ("timeout", f"it was still running after {limit:.0f} s, and was killed")
        except (EOFError, OSError):
            return "crashed", f"its process died ({_cause(self._reap())})"
        if reply[0] != "ok":
            self.replace_process()
        return reply

    def replace_process(self) -> None:
        if self._process:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._process[0], signal.SIGKILL)
            self._reap()

    def _connection(self) -> Connection:
        if self._process is None:
            ours, theirs = socket.socketpair()
            with theirs, contextlib.suppress(BrokenPipeError):  # the reply then tells
                socket.send_fds(self._control, [b"."], [theirs.fileno()])
            self._process = (self._hear(), Connection(ours.detach()))
            self._process[1].send(self._path)
        return self._process[1]

    def _reap(self) -> int:
        assert self._process
        self._process[1].close()
        self._process = None
        return self._hear()

    def _hear(self) -> int:
        with contextlib.suppress(ConnectionResetError):
            if message := self._control.recv(_MESSAGE_BYTES):
                return int(message)
        raise ClusterError(
            f"A worker on {socket.gethostname()} ended ({_cause(self._zygote.wait())}). "
            "Run `tunesmith doctor` there."
        )


def _cause(exit_code: int) -> str:
    return signal.Signals(-exit_code).name if exit_code < 0 else f"exit code {exit_code}"
