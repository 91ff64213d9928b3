"""Capturing a script, for the commands that take one."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tunesmith.commands.shared import say
from tunesmith.errors import TunesmithError
from tunesmith.script.launch import PATIENCE, Running, Script

if TYPE_CHECKING:
    from tunesmith.capture.workload import Workload


class Capture(StrEnum):
    AUTO = "auto"
    ALL = "all"


@dataclass(frozen=True)
class ScriptCapture:
    running: Running
    widen: bool

    def is_over(self) -> bool:
        return self.running.is_over()

    @cached_property
    def workload(self) -> "Workload":
        """Waits for the script."""
        from tunesmith.capture.folder import collect

        running = self.running
        running.wait()
        if running.was_stopped:
            say(
                f"Stopped {running.name}, since {PATIENCE:.0f} s brought no new graph. "
                "`--capture all` lets it run to its end."
            )
        workload = collect(running.folder, running.name, widen=self.widen)
        if not (workload.graphs or workload.kernels):
            raise TunesmithError(
                f"{running.name} compiled nothing. It must call a function or module that "
                "torch.compile has wrapped, with the default Inductor back end, compile an "
                "exported program with AOTInductor, or launch an autotuned Triton kernel."
            )
        return workload


@contextmanager
def capturing(
    program: Script, folder: Path, mode: Capture, as_json: bool, *, widen: bool = False
) -> Iterator[ScriptCapture]:
    """Import torch and its compiler inside, where the script's own run hides the seconds."""
    patience = math.inf if mode is Capture.ALL else PATIENCE
    with program.start(folder, patience, keep_stdout_clear=as_json, widen=widen) as running:
        yield ScriptCapture(running, widen)
