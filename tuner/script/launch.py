"""Starting the script. It really is run by python, so argv, paths and exit codes are its own."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import psutil

from tunesmith.errors import TunesmithError
from tunesmith.script.attach import LISTED, LOOKUP, MODE, WIDE
from tunesmith.workers.lifetime import die_with_parent, kill_all

STOP_FILE = "stop"
PATIENCE = 60.0  # seconds without a new graph or kernel, after which a capture has seen it all
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Script:
    """A file or a module for python, or a command such as torchrun that starts python itself."""

    name: str
    arguments: Sequence[str] = ()
    is_module: bool = False

    def __post_init__(self) -> None:
        if not (self.is_module or Path(self.name).exists() or self._launcher):
            raise TunesmithError(f"There is no script at {self.name}, and no such command.", 2)

    @property
    def _launcher(self) -> str | None:
        """Our environment's comes first, as another's python could not import tunesmith."""
        path = Path(self.name)
        if self.is_module or (path / "__main__.py" if path.is_dir() else path).exists():
            return None
        folders = [sysconfig.get_path("scripts"), *os.get_exec_path()]
        return shutil.which(self.name, path=os.pathsep.join(folders))

    @property
    def title(self) -> str:
        """What reports call it. Other arguments stay out, since they may hold secrets."""
        scripts = (it for it in self.arguments if it.endswith(".py") and os.path.isfile(it))
        return next(scripts, self.name) if self._launcher else self.name

    @property
    def _command(self) -> list[str]:
        if launcher := self._launcher:
            return [launcher, *self.arguments]
        return [sys.executable, "-m" if self.is_module else "--", self.name, *self.arguments]

    def become(self, database: str) -> NoReturn:
        """Replace this process with the script, its compiles looked up."""
        command = self._command
        os.execve(command[0], command, _environment(LOOKUP) | {"TUNESMITH_DB": database})

    def start(
        self, folder: Path, patience: float, *, keep_stdout_clear: bool, widen: bool = False
    ) -> "Running":
        """With its compiles recorded in `folder`."""
        process = subprocess.Popen(
            self._command,
            env=_environment(f"{patience} {WIDE if widen else LISTED} {folder}"),
            stdout=sys.stderr if keep_stdout_clear else None,
            preexec_fn=die_with_parent,
        )
        return Running(self.title, process, folder)

    def capture(self, folder: Path, patience: float, *, keep_stdout_clear: bool) -> bool:
        """False if it was stopped early."""
        with self.start(folder, patience, keep_stdout_clear=keep_stdout_clear) as running:
            running.wait()
        return not running.was_stopped


class Running:
    def __init__(self, name: str, process: "subprocess.Popen[bytes]", folder: Path) -> None:
        self.name, self.folder, self._process = name, folder, process
        self.was_stopped = False

    def __enter__(self) -> "Running":
        return self

    def __exit__(self, *_: object) -> None:
        if self._process.poll() is None:
            kill_all(_suspended(psutil.Process(self._process.pid)))

    def is_over(self) -> bool:
        """Raises TunesmithError if it has failed."""
        if (self.folder / STOP_FILE).exists():
            self.was_stopped = True
            self.__exit__()
        elif code := self._process.poll():
            how = f"exited with code {code}" if code > 0 else f"got {signal.Signals(-code).name}"
            raise TunesmithError(
                f"{self.name} {how}, so it was not captured. Make it run under python first.",
                code if code > 0 else 128 - code,
            )
        return self.was_stopped or self._process.returncode == 0

    def wait(self) -> None:
        while not self.is_over():
            time.sleep(_POLL_SECONDS)


def _suspended(process: psutil.Process) -> list[psutil.Process]:
    """It and its descendants, so that no rank sees another end, and no launcher restarts one."""
    try:
        process.suspend()
        children = process.children()
    except psutil.NoSuchProcess:
        return []
    return [process, *(each for child in children for each in _suspended(child))]


def _environment(mode: str) -> dict[str, str]:
    startup = str(Path(__file__).with_name("startup"))
    path = os.pathsep.join(filter(None, [startup, os.environ.get("PYTHONPATH")]))
    return {**os.environ, MODE: mode, "PYTHONPATH": path}
