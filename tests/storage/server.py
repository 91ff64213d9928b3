"""A PostgreSQL server of one's own, on loopback."""

import itertools
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg

_USER = "nobody" if os.getuid() == 0 else None  # the server refuses to run as root


def installed():
    """The folder of its programs. Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    return found and Path(found).resolve().parent


@contextmanager
def running():
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.stop()


class Server:
    def __init__(self, folder):
        self._folder, self._programs, self._numbers = folder, installed(), itertools.count()
        self.password = secrets.token_hex()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        (folder / "password").write_text(self.password)
        for path in (folder, folder / "password") if _USER else ():
            shutil.chown(path, _USER)
        options = "--no-sync --no-locale -E UTF8 -U owner -A scram-sha-256 --pwfile password"
        assert self._run("initdb", options).wait() == 0, self._log()

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} --unix_socket_directories= -F --timezone=Asia/Tokyo"
        self._process = self._run("postgres", options)
        while self._process.poll() is None:
            try:
                return self.execute("select")
            except psycopg.OperationalError:
                time.sleep(0.05)
        raise RuntimeError(self._log())

    def stop(self):
        """With no checkpoint and no goodbye, as in a crash."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def url(self, name="postgres", user="owner"):
        return f"postgresql://{user}:{self.password}@127.0.0.1:{self.port}/{name}"

    def execute(self, statement, url=None):
        with psycopg.connect(url or self.url(), autocommit=True) as connection:
            connection.execute(statement)

    def new_database(self):
        self.execute(f"create database {(name := f'plans{next(self._numbers)}')}")
        return self.url(name)

    def _run(self, program, options):
        command = [self._programs / program, "-D", "data", *options.split()]
        with (self._folder / "log").open("a") as log:
            return subprocess.Popen(command, cwd=self._folder, user=_USER, stdout=log, stderr=log)

    def _log(self):
        return (self._folder / "log").read_text()
