"""Tune example scripts, then run each with and without its plans, in processes of their own.

    python benchmarks/scripts.py examples/link_prediction.py

A script takes `--save FILE`, and writes there as JSON its `values` and its `seconds` per step.
The exit code is 1 if a script's values differ from stock's.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy

TUNESMITH = [sys.executable, "-m", "tunesmith"]
TOLERANCE = 1e-4  # of the typical value: float32 sums in another order stay far inside it


def results(title, command, folder):
    print(f"\n== {title}", flush=True)
    saved = folder / "results.json"
    subprocess.run([*command, "--save", saved], check=True)
    return json.loads(saved.read_text())


def difference(ours, stock):
    ours, stock = numpy.array(ours["values"]), numpy.array(stock["values"])
    return float((abs(ours - stock) / (abs(stock) + numpy.median(abs(stock)))).max())


def measure(script, folder):
    database = ["--db", folder / "plans.db"]
    started = time.monotonic()
    captured = results(f"tunesmith tune {script}", [*TUNESMITH, "tune", *database, script], folder)
    tuning = time.monotonic() - started
    stock = results(f"python {script}", [sys.executable, script], folder)
    tuned = results(f"tunesmith run {script}", [*TUNESMITH, "run", *database, script], folder)
    worst = max(difference(captured, stock), difference(tuned, stock))
    equal = worst <= TOLERANCE
    print(
        f"\n{script}: tuned in {tuning:.0f} s. Stock {stock['seconds'] * 1e3:.2f} ms, "
        f"tuned {tuned['seconds'] * 1e3:.2f} ms: {stock['seconds'] / tuned['seconds']:.2f}x. "
        f"Results {'equal' if equal else 'DIFFER'} (largest relative difference {worst:.1e})."
    )
    return equal


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scripts", nargs="+")
    verdicts = []
    for script in parser.parse_args().scripts:
        with tempfile.TemporaryDirectory() as folder:
            verdicts.append(measure(script, Path(folder)))
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
