"""What lookup adds to a new process's first compiled call, with torch's caches warm.

python benchmarks/lookup.py
"""

import statistics
import subprocess
import sys
import tempfile
import time

import torch

import tunesmith

ROUNDS = 7
LAYERS = {"small": 1, "large": 100}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def workload(size):
    def model(x, centres):
        for _ in range(LAYERS[size]):
            x = torch.cdist(x, centres, p=1).mul(0.01).softmax(-1)
        return x

    return model, torch.randn(2048, 64, device=DEVICE), torch.randn(64, 64, device=DEVICE)


def first_call(size, database=None):
    model, *inputs = workload(size)
    started = time.perf_counter()
    if database:
        tunesmith.enable(database)
    torch.compile(model)(*inputs)
    print(time.perf_counter() - started)


def compare(size, folder):
    tuned, other = f"{folder}/{size}.db", f"{folder}/other.db"
    result = tunesmith.tune(*workload(size), db=tuned)
    tunesmith.tune(torch.sin, torch.ones(1), db=other)
    cases = {"stock": [], "miss": [other], "hit": [tuned]}
    times = {name: [] for name in cases}
    for _ in range(1 + ROUNDS):  # the first round warms the caches
        for name, database in cases.items():
            printed = subprocess.check_output([sys.executable, __file__, size, *database])
            times[name].append(float(printed))
    medians = {name: statistics.median(seconds[1:]) for name, seconds in times.items()}
    figures = [f"{name} {t:.2f} s ({t / medians['stock']:.2f}x)" for name, t in medians.items()]
    tuning = f"tuned in {result.seconds:.0f} s for {result.graphs[0].gain:.2f}x"
    print(f"{size}, {tuning}: {', '.join(figures)}", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        first_call(*sys.argv[1:])
    else:
        with tempfile.TemporaryDirectory() as folder:
            for size in LAYERS:
                compare(size, folder)
