"""Tune a suite of operator workloads, then time each against its peers with `tunesmith bench`.

    python benchmarks/operators.py SUITE.py [--names NAME ...] [--out FILE] [--target 1.4]

The file gives WORKLOADS, a dict from a name to a function that returns (function, arguments), and
reads its device from WORKLOAD_DEVICE. Arguments that require grad add the backward pass. With no
GPU the workloads are reduced, as suites.py describes, and no target applies.

Results go to FILE as they come, and the database lies beside it. Workloads that FILE holds are not
run again, and the summary covers all of them, so a run can be split into several commands.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from subprocess import PIPE

from suites import DEVICE, KEEP_FREED_MEMORY, PEERS, Suite

SUITE = Path(__file__).with_name("operator_suite.py")
MOST_SLOWDOWN = 1.02


def run_batch(suite, names, args):
    reduced = DEVICE == "cpu" and not args.full_size
    environment = {
        **os.environ,
        **KEEP_FREED_MEMORY,
        "TUNESMITH_DB": str(args.out.with_suffix(".db").resolve()),
        "OPERATORS": json.dumps({"path": args.path, "names": names, "reduced": reduced}),
    }

    def answer(command, *options):
        words = [sys.executable, "-m", "tunesmith", command, "--json", *options, SUITE]
        return json.loads(subprocess.run(words, env=environment, stdout=PIPE).stdout or "null")

    tuned = answer("tune", "--capture", "all", *(["--budget", args.budget] if args.budget else []))
    timed = tuned and answer("bench", *(["--label", args.label] if args.label else []))
    for name in names if timed and timed["ending"] == "finished" else ():
        cells = {row["provider"]: row for row in timed["measurements"] if row["case_name"] == name}
        sites = (
            site for graph in tuned["graphs"] if graph["name"] == name for site in graph["sites"]
        )
        row = {
            "name": name,
            "device": DEVICE,
            "choices": sorted({site["choice"] for site in sites} - {"stock"}),
            "shapes": [list(each.shape) for each in suite.make(name, reduced, on_meta=True)[1]],
            "seconds": {peer: cells[peer]["seconds"] for peer in PEERS},
            "right": cells["tuned"]["status"] == "ok",
            "remarks": {peer: cell["reason"] for peer, cell in cells.items() if cell["reason"]},
        }
        with args.out.open("a") as out:
            print(json.dumps(row), file=out)
        print(line(row), flush=True)


def gain(row, peer):
    """NaN if either failed."""
    return (row["seconds"][peer] or math.nan) / (row["seconds"]["tuned"] or math.nan)


def line(row):
    times = "".join(f"{(row['seconds'][peer] or math.nan) * 1e6:13.0f}" for peer in PEERS)
    gains = f"{gain(row, 'default'):10.2f}x{gain(row, 'max-autotune'):10.2f}x"
    # Parameters are too long for a line; the file has them.
    rules = dict.fromkeys(choice.split()[0] for choice in row["choices"])
    remarks = "".join(f"\n  {peer}: {text}" for peer, text in row.get("remarks", {}).items())
    return f"{row['name']:32}{times}{gains}  {', '.join(rules) or 'stock'}{remarks}"


def stored(suite, out):
    rows = map(json.loads, out.read_text().splitlines()) if out.exists() else []
    by_name = {row["name"]: row for row in rows if row["device"] == DEVICE}
    return {name: by_name[name] for name in suite.names if name in by_name}


def summarise(suite, args):
    """Print every stored result, and return what fell short."""
    rows = stored(suite, args.out)
    faults = [f"{name} has no result" for name in args.names if name not in rows]
    faults += [f"{name} fails when tuned" for name, row in rows.items() if not row["right"]]
    print(f"\n{'us per call':32}{''.join(f'{peer:>13}' for peer in PEERS)}  / default / max-auto")
    print(*map(line, rows.values()), sep="\n")
    is_whole = len(rows) == len(suite.names)
    if not (rows := {name: row for name, row in rows.items() if all(row["seconds"].values())}):
        return faults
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
        if is_whole and means["max-autotune"] < args.target:
            faults.append(f"the mean is under {args.target}x max-autotune")
    return faults


def everything(suite, args):
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        args.out = args.out or Path(folder, "results.jsonl")
        args.out.parent.mkdir(parents=True, exist_ok=True)
        waiting = [name for name in args.names if name not in stored(suite, args.out)]
        for first in range(0, len(waiting), args.batch):
            run_batch(suite, waiting[first : first + args.batch], args)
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
    add("--label", help="for `tunesmith compare`")
    args = parser.parse_args()
    suite = Suite(args.path, DEVICE)
    args.names = args.names or suite.names
    if unknown := [name for name in args.names if name not in suite.names]:
        parser.error(f"no such workload: {', '.join(unknown)}")
    everything(suite, args)


if __name__ == "__main__":
    main()
