"""What recording a miss adds to a new process's first compiled call, and to its exit.

python benchmarks/misses.py [ROUNDS]
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LAYERS = 4
CASES = ("snapshot", "first miss", "known miss")


def first_call(database):
    """Prints its seconds, and those of them that were spent outside stock's compile."""
    import torch

    import tunesmith
    from tunesmith.compiler import hook
    from tunesmith.compiler.compilation import Compilation
    from tunesmith.lookup.outbox import outbox

    spent = {}

    def timed(name, function):
        def call(*args):
            started = time.perf_counter()
            result = function(*args)
            spent[name] = time.perf_counter() - started
            return result

        return call

    tunesmith.enable(database)
    hook.set_handler("lookup", timed("lookup", hook.handler("lookup")))
    Compilation.stock = timed("stock", Compilation.stock)
    layer = torch.nn.TransformerEncoderLayer(128, 4, 256, dropout=0, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, LAYERS)
    timed("call", torch.compile(model))(torch.randn(4, 64, 128))
    timed("exit", outbox.flush)()
    print(spent["call"], spent["lookup"] - spent["stock"], spent["exit"])


def main(rounds=3):
    from tunesmith.exchange.snapshot import export_snapshot
    from tunesmith.storage.database import Database

    with tempfile.TemporaryDirectory() as folder:
        empty, snapshot, live = (f"{folder}/{name}" for name in ("empty", "snapshot", "live"))
        export_snapshot(Database(empty, writable=True), Path(snapshot), force=False)

        def measure(case):
            if case == "first miss":
                shutil.copy(empty, live)
            command = [sys.executable, __file__, "--call", snapshot if case == "snapshot" else live]
            cache = {"TORCHINDUCTOR_CACHE_DIR": f"{folder}/cache"}
            return [*map(float, subprocess.check_output(command, env=os.environ | cache).split())]

        def report(name, found):
            call, ours, leaving = map(statistics.median, zip(*found, strict=True))
            print(f"{name}: {ours:.3f} s of {call:.1f} s; {leaving:.3f} s at exit", flush=True)

        report("cold, first miss", [measure("first miss")])
        warm = [[measure(case) for case in CASES] for _ in range(int(rounds))]
        for case, found in zip(CASES, zip(*warm, strict=True), strict=True):
            report(f"warm, {case}", found)


if __name__ == "__main__":
    first_call(sys.argv[2]) if sys.argv[1:2] == ["--call"] else main(*sys.argv[1:])
