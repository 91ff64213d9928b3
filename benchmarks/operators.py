"""Tune a suite of operator workloads, then time each against its peers in a new process.

    python benchmarks/operators.py SUITE.py [--names NAME ...] [--out FILE] [--target 1.4]

The file gives WORKLOADS, a dict from a name to a function that returns (function, arguments), and
reads its device from WORKLOAD_DEVICE. Arguments that require grad add the backward pass. With no
GPU the workloads are reduced, as suites.py describes, and no target applies.

Results go to FILE as they come, and the database lies beside it. Workloads that FILE holds are not
run again, and the summary covers all of them, so a run can be split into several commands.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
from suites import Suite

import tunesmith
from tunesmith.workers.errors import describe
from tunesmith.workers.race import Race
from tunesmith.workers.timers import sampler

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PEERS = ("eager", "default", "max-autotune", "tuned")
FEWEST_ROUNDS, MOST_ROUNDS = 9, 100
RACE_SECONDS = 3  # for a workload, within those bounds
WARM_UP_CALLS = 3  # CUDA graphs are recorded on the second call
MOST_SLOWDOWN = 1.02
# glibc hands freed pages back by thresholds that move, so equal code can time 3 times apart.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
NEAR_TIES = 1e-3  # the share of indices that rounding may reorder


def workload(suite, name, args):
    function, arguments = suite.make(name, reduced=DEVICE == "cpu" and not args.full_size)
    for argument in arguments:
        torch._dynamo.mark_static_address(argument)  # or each replay would copy it first

    def named(*arguments):
        return function(*arguments)

    # Its own code gives it its own name in reports, and its own limit on recompiles.
    named.__code__ = named.__code__.replace(co_name=name, co_qualname=name)
    return named, arguments


def compiled(function, **more):
    options = {"triton.cudagraphs": DEVICE == "cuda", **more}
    return torch.compile(function, dynamic=False, options=options)


def step(function, arguments, tangent=torch.Tensor.detach):
    """Outputs, then gradients. A CUDA graph would copy any tangent but its own output."""
    torch.compiler.cudagraph_mark_step_begin()
    returned = function(*arguments)
    outputs = [returned] if isinstance(returned, torch.Tensor) else list(returned)
    if roots := [output for output in outputs if output.requires_grad]:
        leaves = [argument for argument in arguments if argument.requires_grad]
        outputs += torch.autograd.grad(roots, leaves, [tangent(root) for root in roots])
    return outputs


def results(function, arguments):
    torch.manual_seed(1)
    outputs = step(function, arguments, lambda root: torch.randn(root.shape).to(root))
    return [output.detach().clone() for output in outputs]


def error(got, expected):
    if not expected.is_floating_point():
        return float((got != expected).double().mean())
    got, expected = got.double(), expected.double()
    return float((got - expected).norm() / expected.norm().clamp(min=1e-300))


def agrees(eager, default, tuned, arguments):
    """Is `tuned` within rounding of `default`, allowing for how far eager is from it?"""

    def rounding(output):
        if not output.is_floating_point():
            return NEAR_TIES
        floats = [tensor for tensor in (output, *arguments) if tensor.is_floating_point()]
        return max(1e-4, *(2 * torch.finfo(tensor.dtype).eps for tensor in floats))

    return all(
        (ours.shape, ours.dtype) == (stock.shape, stock.dtype)
        and error(ours, stock) <= rounding(stock) + 2 * error(plain, stock)
        for plain, stock, ours in zip(eager, default, tuned, strict=True)
    )


def medians(calls, seconds):
    timed = Race([sampler(call, DEVICE, "device") for call in calls])
    enough = time.monotonic() + seconds
    for rounds in range(FEWEST_ROUNDS, MOST_ROUNDS + 1):
        timed.run_to(rounds)
        if time.monotonic() > enough:
            break
    return [timed.median(lane) for lane in range(len(calls))]


def measure(function, arguments):
    eager, default, _, tuned = peers = [
        function,
        compiled(function, comment_origin=True),  # any other option misses the plan
        compiled(function, max_autotune=True, coordinate_descent_tuning=True),
        compiled(function),
    ]
    calls = [partial(step, peer, arguments) for peer in peers]
    for call in calls * WARM_UP_CALLS:
        call()
    # Eager goes alone: its many temporaries slow whichever peer runs next by about 5%.
    seconds = medians(calls[:1], RACE_SECONDS / 4) + medians(calls[1:], RACE_SECONDS)
    return {
        "shapes": [list(argument.shape) for argument in arguments],
        "seconds": dict(zip(PEERS, seconds, strict=True)),
        "right": agrees(*(results(peer, arguments) for peer in (eager, default, tuned)), arguments),
    }


def capture(suite, args):
    for name in args.names:
        function, arguments = workload(suite, name, args)
        step(compiled(function), arguments)


def race(suite, args):
    tunesmith.enable()
    graphs = json.load(sys.stdin)["graphs"]
    for name in args.names:
        mine = [graph for graph in graphs if graph["name"] == name]
        choices = {site["choice"] for graph in mine for site in graph["sites"]} - {"stock"}
        row = {"name": name, "device": DEVICE, "choices": sorted(choices)}
        try:
            row |= measure(*workload(suite, name, args))
        except Exception as failure:
            print(f"{name} failed: {describe(failure)}", flush=True)
        else:
            with args.out.open("a") as out:
                print(json.dumps(row), file=out)
            print(line(row), flush=True)
        torch.compiler.reset()  # frees the CUDA graphs' memory


def run_batch(names, args):
    this = [__file__, args.path, "--out", args.out, "--names", *names]
    this += ["--full-size"] * args.full_size
    tune = ["-m", "tunesmith", "tune", "--json", "--capture", "all"]
    tune += ["--budget", args.budget] if args.budget else []
    environment = {**os.environ, "TUNESMITH_DB": str(args.out.with_suffix(".db").resolve())}
    run = partial(subprocess.run, env=environment | KEEP_FREED_MEMORY, text=True)
    tuned = run([sys.executable, *tune, *this, "--stage", "capture"], stdout=subprocess.PIPE)
    if tuned.returncode == 0:
        run([sys.executable, *this, "--stage", "race"], input=tuned.stdout)


def gain(row, peer):
    return row["seconds"][peer] / row["seconds"]["tuned"]


def line(row):
    times = "".join(f"{row['seconds'][peer] * 1e6:13.0f}" for peer in PEERS)
    gains = f"{gain(row, 'default'):10.2f}x{gain(row, 'max-autotune'):10.2f}x"
    # Parameters are too long for a line; the file has them.
    rules = dict.fromkeys(choice.split()[0] for choice in row["choices"])
    verdict = "" if row["right"] else "WRONG  "
    return f"{row['name']:32}{times}{gains}  {verdict}{', '.join(rules) or 'stock'}"


def stored(suite, out):
    rows = map(json.loads, out.read_text().splitlines()) if out.exists() else []
    by_name = {row["name"]: row for row in rows if row["device"] == DEVICE}
    return {name: by_name[name] for name in suite.names if name in by_name}


def summarise(suite, args):
    """Print every stored result, and return what fell short."""
    rows = stored(suite, args.out)
    faults = [f"{name} has no result" for name in args.names if name not in rows]
    faults += [f"{name} differs from default" for name, row in rows.items() if not row["right"]]
    if not rows:
        return faults
    print(f"\n{'us per call':32}{''.join(f'{peer:>13}' for peer in PEERS)}  / default / max-auto")
    print(*map(line, rows.values()), sep="\n")
    means = {
        peer: statistics.geometric_mean(gain(row, peer) for row in rows.values())
        for peer in PEERS[:-1]
    }
    against = ", ".join(f"{mean:.2f}x {peer}" for peer, mean in means.items())
    print(f"Geometric mean over {len(rows)} of {len(suite.names)} workloads: {against}")
    slower = [name for name, row in rows.items() if gain(row, "default") < 1 / MOST_SLOWDOWN]
    print(f"Over 2% slower than default: {', '.join(slower) or 'none'}")
    if DEVICE == "cuda":
        faults += [f"{name} is over 2% slower than default" for name in slower]
        if len(rows) == len(suite.names) and means["max-autotune"] < args.target:
            faults.append(f"the mean is under {args.target}x max-autotune")
    return faults


def everything(suite, args):
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        args.out = args.out or Path(folder, "results.jsonl")
        args.out.parent.mkdir(parents=True, exist_ok=True)
        waiting = [name for name in args.names if name not in stored(suite, args.out)]
        for first in range(0, len(waiting), args.batch):
            run_batch(waiting[first : first + args.batch], args)
        faults = summarise(suite, args)
    print(*(f"FAILED: {fault}" for fault in faults), sep="\n")
    print(f"{time.monotonic() - started:.0f} s in all")
    sys.exit(1 if faults else 0)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("path")
    add("--names", nargs="+", help="default: all")
    add("--out", type=Path, metavar="FILE", help="JSON lines")
    add("--target", type=float, default=0, help="on a GPU, the least mean gain on max-autotune")
    add("--batch", type=int, default=7, help="workloads tuned by one command (default: 7)")
    add("--budget", help="for tuning each batch (default: until done)")
    add("--full-size", action="store_true", help="do not reduce workloads on a CPU")
    add("--stage", choices=["capture", "race"], help=argparse.SUPPRESS)
    args = parser.parse_args()
    suite = Suite(args.path, DEVICE)
    args.names = args.names or suite.names
    if unknown := [name for name in args.names if name not in suite.names]:
        parser.error(f"no such workload: {', '.join(unknown)}")
    {"capture": capture, "race": race, None: everything}[args.stage](suite, args)


if __name__ == "__main__":
    main()
