"""Runs calls in a process that can be killed. Each Ray actor is one of these."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from typing import NamedTuple

import psutil

from tunesmith.workers.errors import Lost, Status, Unfit

_MESSAGE_BYTES = 32
_FORK_SECONDS = 120  # to start or end a trial process; freeing a GPU's memory can be slow


class Recipe(NamedTuple):
    device: str
    preload: Sequence[str]
    environment: Mapping[str, str]
    visibility_variable: str


class Report(NamedTuple):
    # For each call: "ok" and its pickled result, or what went wrong and why; and its seconds.
    replies: list[tuple[Status, bytes | str, float]]
    resident_bytes: int = 0  # of the trial process
    forks_warm: bool = False


class Sandbox:
    """Keeps one trial process, and replaces it after any call that does not end well.

    Even an exception costs the process, since a CUDA fault spoils all later work in it.
    """

    def __init__(self, recipe: Recipe) -> None:
        device, preload, environment, self._visibility_variable = recipe
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            arguments = [str(theirs.fileno()), device, *preload]
            self._zygote = subprocess.Popen(
                [sys.executable, "-Pm", "tunesmith.workers.zygote", *arguments],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                env={**os.environ, **environment},
            )
        self._path: list[str] = []
        self._process: tuple[int, Connection] | None = None
        self._forks_warm = False

    def gpus(self) -> str:
        return os.environ.get(self._visibility_variable, "")

    def use_path(self, path: list[str]) -> None:
        """The coordinator's. It counts only where a node has those folders."""
        self._path = path

    def warm_up(self) -> None:
        """Waits for the imports. It comes before any call."""
        try:
            self._forks_warm = bool(self._hear())
        except Lost as lost:
            if self._zygote.returncode in (0, -signal.SIGTERM, -signal.SIGKILL):  # from outside
                raise
            raise Unfit(f"{lost} as it started; run `tunesmith doctor` there") from None
        self._control.settimeout(_FORK_SECONDS)

    def call_each(self, calls: Sequence[tuple[bytes, float]]) -> Report:
        """Make each pickled call under its own limit in seconds, until one does not end well."""
        replies: list[tuple[Status, bytes | str, float]] = []
        for pickled, limit in calls:
            connection = self._connection()
            started = time.monotonic()
            status, answer = self._call(connection, pickled, limit)
            replies.append((status, answer, time.monotonic() - started))
            if status != "ok":
                break
        resident = 0
        with contextlib.suppress(psutil.Error):
            resident = psutil.Process(self._process[0]).memory_info().rss if self._process else 0
        return Report(replies, resident, self._forks_warm)

    def _call(
        self, connection: Connection, pickled: bytes, limit: float
    ) -> tuple[Status, bytes | str]:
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
            with contextlib.suppress(OSError):  # the first call then tells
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
        raise Lost(f"its worker ended ({_cause(self._zygote.wait())})")


def _cause(exit_code: int) -> str:
    return signal.Signals(-exit_code).name if exit_code < 0 else f"exit code {exit_code}"
