"""A problem and candidates that use no compiler, to show that the protocol is all it takes."""

import ctypes
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import torch

from tunesmith.workers.protocol import Build, Programs, Reference, SpecialCase

_SIZE = 4096
_scratch = []  # what an allocator may do: hand each program the memory of the one before


def _reused_output():
    if not _scratch:
        _scratch.append(torch.empty(_SIZE))
    return _scratch[0]


@dataclass(frozen=True)
class Doubler:
    key: str
    pid_file: str = ""
    build_key: str | None = None
    binary: str | None = None
    build_kind: str | None = None
    build_seconds: float = 0.0
    log: str = ""  # a file that gets a line for each build

    def build(self):
        if self.log:
            with open(self.log, "a") as log:
                print(self.key, file=log)
        time.sleep(self.build_seconds)
        if self.key == "endless build":
            compiler = subprocess.Popen(["sleep", "600"])
            Path(self.pid_file).write_text(str(compiler.pid))
            compiler.wait()
        if self.key == "failing build":
            raise ValueError("no such tile")
        return Build(b"built", self.binary, {"registers": 32})

    def load(self, artifact):
        assert artifact == b"built"
        if self.key == "too much shared memory":
            raise MemoryError("out of resource")
        return Programs(self._run, self._run)

    def _run(self, inputs):
        (x,) = inputs
        output = _reused_output()
        if self.key == "illegal access":
            ctypes.string_at(0)
        if self.key == "endless run":
            time.sleep(600)
        if self.key in ("stock", "as slow as stock"):
            time.sleep(0.002)
        if self.key == "slowish":
            time.sleep(0.001)
        if self.key == "hides NaN":
            x = x.nan_to_num()
        if self.key == "greedy":
            torch.ones(100 * _SIZE)
        written = slice(0, -1 if self.key == "partial" else None)
        output[written] = x[written] * (3 if self.key == "miscompiled" else 2)
        if self.key == "spoils its input":
            x.zero_()
        return [output]


class Doubling:
    device, timing, epsilon, baseline = "cpu", "wall", 2.0**-23, Doubler("stock")
    special_cases = ()

    def activate(self):
        torch.set_num_threads(1)

    def inputs(self, seed, *, timed=False):
        return [torch.randn(_SIZE, generator=torch.Generator().manual_seed(seed))]

    def reference(self, inputs, *, exact):
        return Reference([inputs[0].double() * 2])


def _write_nan(inputs):
    inputs[0][0] = torch.nan


class DoublingNaN(Doubling):
    special_cases = (SpecialCase("NaN", _write_nan, has_infinities=False),)
