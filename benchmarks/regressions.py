"""How often `tunesmith compare` flags unchanged code, and how often a slowdown of 10%.

    python benchmarks/regressions.py [--repeats 40] [--db FILE]

This file is also the suite. Each repeat is a whole `tunesmith bench` command, compared with the one
before it. Every case calls its operator 10 times. A second provider calls it 11 times, and for the
slowdown its measurement takes the place of one case's, each case in turn.
With `--db`, the runs that FILE holds are not made again.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import torch

import tunesmith
from tunesmith.dashboards.comparison import compare
from tunesmith.storage.benchmarks import latest_measurements, runs_where
from tunesmith.storage.database import Database
from tunesmith.storage.schema import benchmarks

CALLS, MORE_CALLS = 10, 11
MOST_FALSE, LEAST_FOUND = 0.05, 0.9
SIDE = 4096 if torch.cuda.is_available() else 256
OPERATORS = {
    "softmax": lambda x, y: x.softmax(-1),
    "layer_norm": lambda x, y: torch.nn.functional.layer_norm(x, x.shape[1:]),
    "product": lambda x, y: x[: SIDE // 4] @ y,
    "column_sum": lambda x, y: (x * y).sum(0),
    "transposed_add": lambda x, y: x + y.T,
    "gelu": lambda x, y: torch.nn.functional.gelu(x),
}


def repeated(operator, calls):
    def function(x, y):
        for _ in range(calls):
            result = operator(x, y)
        return result

    return function


def declare():
    torch.set_num_threads(1)
    for name, operator in OPERATORS.items():
        tunesmith.benchmark(
            repeated(operator, CALLS),
            lambda: (torch.randn(SIDE, SIDE), torch.randn(SIDE, SIDE)),
            providers={"eager": "eager", "slowed": repeated(operator, MORE_CALLS)},
            name=name,
        )


def finished_runs(path):
    database = Database(path, writable=True)
    runs = reversed(runs_where(database, benchmarks.c.ending == "finished"))
    return [latest_measurements(database, benchmarks.c.id == run["id"]) for run in runs]


def unchanged(rows):
    return [row for row in rows if row["provider"] == "eager"]


def slowed_at(rows, name):
    chosen = (row for row in rows if (row["provider"] == "slowed") == (row["case_name"] == name))
    return [row | {"provider": "eager"} for row in chosen]


def report(runs):
    false = found = 0
    for repeat, (before, after) in enumerate(pairwise(runs)):
        name = list(OPERATORS)[repeat % len(OPERATORS)]
        false += bool(compare(unchanged(before), unchanged(after)).regressions)
        flagged = compare(unchanged(before), slowed_at(after, name)).regressions
        found += name in [change.case_name for change in flagged]
    repeats = len(runs) - 1
    loads = [row["conditions"].get("load", 0) for rows in runs for row in rows]
    print(f"Unchanged code was flagged in {false} of {repeats} repeats (target: under 5%).")
    print(f"The slowdown was flagged in {found} of {repeats} (target: over 90%).")
    print(f"Load on {os.cpu_count()} cores: median {statistics.median(loads)}, most {max(loads)}.")
    return false < MOST_FALSE * repeats and found > LEAST_FOUND * repeats


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=40)
    parser.add_argument("--db", type=Path, metavar="FILE")
    args = parser.parse_args()
    if args.repeats < 1:
        parser.error("--repeats must be positive")
    with tempfile.TemporaryDirectory() as folder:
        path = args.db or Path(folder, "runs.db")
        for _ in range(len(finished_runs(path)), args.repeats + 1):
            command = [sys.executable, "-m", "tunesmith", "bench", __file__, "--db", path]
            subprocess.run(command, check=True, stdout=sys.stderr)
        sys.exit(0 if report(finished_runs(path)[: args.repeats + 1]) else 1)


main() if __name__ == "__main__" else declare()
