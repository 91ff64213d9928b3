"""A target, problems and candidates whose work is simulated: it waits out the times that it holds.

Workers import this module in place of torch. Ray, the pool and the trial processes are real.
"""

import os
import socket
import statistics
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from types import SimpleNamespace

from tunesmith.workers.protocol import Baseline, Build, Outcome

MODEL, SLOWNESS = "SIMULATED_MODEL", "SIMULATED_SLOWNESS"  # a node's environment says what it is
FAILURE = "SIMULATED_FAILURE"  # names a file; once that exists, the device has failed
HANG = "hang"  # the next screen that finds this file in its temporary folder never ends
_DISK = os.environ.get("TMPDIR", "/tmp")  # tempfile would look for another if this is full
_ARTIFACT = bytes(20_000)  # about a zipped cubin
_SCREEN_ROUNDS, _FINAL_ROUNDS = 5, 40


@dataclass(frozen=True)
class SimulatedTarget:
    device: str
    model: str = "simulated device"
    threads: int | None = None
    failure: str = ""

    @property
    def key(self):
        return f"{self.device} {self.model}"

    @property
    def environment(self):
        return {"PYTHONPATH": str(Path(__file__).parents[2]), FAILURE: self.failure}

    def to_json(self):
        return asdict(self)

    def activate(self):
        if (here := os.environ.get(MODEL, SimulatedTarget.model)) != self.model:
            raise RuntimeError(f"it has {here}, not {self.model}")


@dataclass(frozen=True)
class Replayed:
    key: str
    samples: tuple[float, ...]  # seconds; none if it cannot be loaded
    compile_seconds: float = 0.0
    build_key: str | None = None
    binary: str | None = None

    def build(self):
        time.sleep(self.compile_seconds)
        with tempfile.TemporaryFile(buffering=0, dir=_DISK) as cache:
            cache.write(_ARTIFACT)
        return Build(_ARTIFACT, self.binary, {"built on": socket.gethostname()})


@dataclass(frozen=True)
class ReplayedProblem:
    device: str
    baseline: Replayed
    special_cases = ()


def use_device():
    if os.path.exists(os.environ[FAILURE]):
        raise RuntimeError("CUDA error: uncorrectable ECC error encountered")


class ReplayedBench:
    checking_seconds = 0.0

    def __init__(self, problem, artifact, *, is_cramped):
        use_device()
        self.device, self._stock = problem.device, problem.baseline
        self._loaded = {self._stock.key: self._stock}
        self._slowness = float(os.environ.get(SLOWNESS, 1))

    def load(self, candidates):
        for candidate, _ in candidates:
            if not candidate.samples:
                raise MemoryError("out of shared memory")
            self._loaded[candidate.key] = candidate

    def keep_only(self, keys):
        self._loaded = {k: c for k, c in self._loaded.items() if k in keys or c is self._stock}

    def baseline(self):
        return Baseline(self._run(self._stock, _SCREEN_ROUNDS), None)

    def screen(self, key, *, special=False):
        use_device()
        if (order := Path(_DISK, HANG)).exists():
            order.unlink()
            time.sleep(10**6)
        return self._outcome(key, _SCREEN_ROUNDS)

    def heat(self, *keys):
        return {key: self._outcome(key, _FINAL_ROUNDS) for key in keys}

    def endure(self, key):
        return self._outcome(key, _FINAL_ROUNDS)

    def duel(self, key, incumbent, *, must_beat_stock):
        return self._outcome(key, _FINAL_ROUNDS, self._run(self._loaded[incumbent], _FINAL_ROUNDS))

    def _outcome(self, key, rounds, to_beat=0.0):
        seconds = self._run(self._loaded[key], rounds)
        return Outcome(
            "ok",
            seconds=seconds,
            baseline_seconds=self._run(self._stock, rounds),
            samples=[self._slowness * each for each in self._loaded[key].samples],
            conditions={"method": "simulated", "timed on": socket.gethostname()},
            beats_incumbent=seconds < to_beat,
        )

    def _run(self, candidate, rounds):
        seconds = self._slowness * statistics.median(candidate.samples)
        time.sleep(rounds * seconds)
        return seconds


def warm_up(device):
    """In a worker only: these stand in for the modules that need torch."""
    kind = SimpleNamespace(synchronize=use_device, try_out=use_device)
    sys.modules.update(
        {
            f"tunesmith.devices.{device}": SimpleNamespace(TYPE=kind),
            "tunesmith.workers.bench": SimpleNamespace(Bench=ReplayedBench),
            "tunesmith.workers.memory": SimpleNamespace(free_bytes=lambda device: 1 << 40),
        }
    )
    import tunesmith.workers.station  # noqa: F401
