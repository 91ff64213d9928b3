"""What the benchmarks of handwritten kernels share: cold processes, timing, and their results.

With TRITON_INTERPRET=1 they rehearse at toy sizes, where only host times mean anything.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

REHEARSAL = os.environ.get("TRITON_INTERPRET") == "1"
DEVICE = "cpu" if REHEARSAL else "cuda"
ROUNDS = 1 if REHEARSAL else 7
PYTHON = [sys.executable]
_MARK = "answer: "


def tunesmith(command, database, *options):
    """To stand before a script, as PYTHON does."""
    return [*PYTHON, "-m", "tunesmith", command, "--db", database, *options]


@dataclass(frozen=True)
class Finished:
    started: float  # since the epoch
    seconds: float
    answer: dict


def run(*command, cache=None):
    """With empty compile caches, unless `cache` is the folder of an earlier run's."""
    with tempfile.TemporaryDirectory() as empty:
        caches = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
        environment = os.environ | dict.fromkeys(caches, str(cache or empty))
        started = time.time()
        done = subprocess.run([*map(str, command)], env=environment, stdout=subprocess.PIPE)
        seconds = time.time() - started
    lines = done.stdout.decode().splitlines()
    print(*(line for line in lines if not line.startswith(_MARK)), sep="\n", file=sys.stderr)
    done.check_returncode()
    answers = [line.removeprefix(_MARK) for line in lines if line.startswith(_MARK)]
    return Finished(started, seconds, json.loads(answers[-1]) if answers else {})


def answer(**values):
    """For the process that called `run`."""
    print(_MARK + json.dumps(values), flush=True)


def record(file, **values):
    """A line of JSON, at once, so that a run that is cut off keeps what it has."""
    line = json.dumps({**values, **({"rehearsal": True} if REHEARSAL else {})})
    print(line, flush=True)
    if file:
        with Path(file).open("a") as results:
            print(line, file=results)


def synchronize():
    import torch

    if not REHEARSAL:
        torch.cuda.synchronize()


def milliseconds(call):
    from triton.testing import do_bench

    if not REHEARSAL:
        return do_bench(call, warmup=2, rep=15, return_mode="median")
    started = time.perf_counter()
    call()
    return 1e3 * (time.perf_counter() - started)


def interleaved(calls):
    """Median microseconds of each."""
    rounds = [[milliseconds(call) for call in calls] for _ in range(ROUNDS)]
    return [1e3 * statistics.median(times) for times in zip(*rounds, strict=True)]


def let_stock_rehearse():
    """Its own timer needs a GPU."""
    from triton.runtime import Autotuner

    if REHEARSAL:
        Autotuner.do_bench = staticmethod(lambda call, quantiles: [milliseconds(call)] * 3)
