"""Run the GPU tests, tune operator workloads, and time them against their peers in a new process.

    python benchmarks/operators.py PATH/ops.py

The file gives WORKLOADS, a dict from a name to a function that returns (function, arguments), and
may give REWRITES, a hand-written rewrite by name. It reads its device from WORKLOAD_DEVICE.
With no GPU the same workloads run on the CPU, and no target applies.
"""

import argparse
import os
import runpy
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import torch

import tunesmith
from tunesmith.workers.race import Race
from tunesmith.workers.timers import sampler

# What a hand-written rewrite gained over max-autotune on an H100. The target is 90% of it.
H100_GAINS = {
    "bmm_tiny": 23.16,
    "causal_conv1d": 6.19,
    "pairwise_distance": 3.61,
    "argmax_vocab": 2.58,
}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ROUNDS = 25
WARM_UP_CALLS = 3  # CUDA graphs are recorded on the second call


def compiled(function, **more):
    options = {"triton.cudagraphs": DEVICE == "cuda", **more}
    return torch.compile(function, dynamic=False, options=options)


def workloads(path, names):
    os.environ["WORKLOAD_DEVICE"] = DEVICE
    module = runpy.run_path(path)
    for name in names:
        torch.manual_seed(0)
        function, arguments = module["WORKLOADS"][name]()
        for argument in arguments:
            torch._dynamo.mark_static_address(argument)  # or each replay would copy it first
        yield name, function, arguments, module.get("REWRITES", {}).get(name)


def capture(path, names):
    for _, function, arguments, _ in workloads(path, names):
        compiled(function)(*arguments)


def race(path, names):
    tunesmith.enable()
    print(f"{'us per call':20}{'eager':>10}{'default':>10}{'max-auto':>10}{'by hand':>10}", end="")
    print(f"{'tuned':>10}{'/ default':>11}{'/ max-auto':>11}{'target':>8}")
    met = True
    for name, function, arguments, rewrite in workloads(path, names):
        peers = [
            function,
            compiled(function, comment_origin=True),  # any other option misses the plan
            compiled(function, max_autotune=True, coordinate_descent_tuning=True),
            compiled(rewrite or function, comment_origin=True),
            compiled(function),
        ]
        calls = [partial(peer, *arguments) for peer in peers]
        for call in calls * WARM_UP_CALLS:
            call()
        timed = Race([sampler(call, DEVICE, "device") for call in calls])
        timed.run_to(ROUNDS)
        _, default, best_stock, _, tuned = times = [timed.median(i) for i in range(len(calls))]
        target = 0.9 * H100_GAINS[name] if DEVICE == "cuda" and name in H100_GAINS else None
        met &= best_stock / tuned >= (target or 0)
        print(f"{name:20}" + "".join(f"{seconds * 1e6:10.0f}" for seconds in times), end="")
        print(f"{default / tuned:10.2f}x{best_stock / tuned:10.2f}x", end="")
        print(f"{target:7.2f}x" if target else f"{'-':>8}", flush=True)
    sys.exit(0 if met else 1)


def everything(path, names, budget):
    started = time.monotonic()
    this = [__file__, path, "--names", *names, "--stage"]
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "TUNESMITH_DB": f"{folder}/plans.db"}
        tests = ["-m", "pytest", "-q", "-m", "gpu", Path(__file__).parents[1] / "tests" / "gpu"]
        steps = [["-m", "tunesmith", "tune", "--budget", budget, *this, "capture"], [*this, "race"]]
        codes = [
            subprocess.run([sys.executable, *step], env=environment).returncode
            for step in ([*steps, tests] if DEVICE == "cuda" else steps)
        ]
    print(f"{time.monotonic() - started:.0f} s in all")
    sys.exit(1 if any(codes) else 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("--names", nargs="+", default=list(H100_GAINS))
    parser.add_argument("--budget", default="3m" if DEVICE == "cuda" else "1h")
    parser.add_argument("--stage", choices=["capture", "race"], help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.stage:
        {"capture": capture, "race": race}[args.stage](args.path, args.names)
    else:
        everything(args.path, args.names, args.budget)


if __name__ == "__main__":
    main()
