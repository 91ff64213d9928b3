"""How often `tunesmith compare` flags unchanged code, and how often a slowdown of 10%.

    python benchmarks/regressions.py [--repeats 40] [--db FILE] [--one-cluster]

This file is also the suite. Each repeat is a `tunesmith bench` command, compared with the one that
is half of the repeats away. Every case calls its operator 10 times. A second provider calls it 11
times, and for the slowdown its measurement takes the place of one case's, each case in turn.

With `--db`, the runs that FILE holds are not made again. `--one-cluster` saves most of the time:
Ray is started once, and each run gets only a new trial process.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import torch

import tunesmith
from tunesmith.bench.job import PRELOAD, BenchmarkRun, Request
from tunesmith.bench.suite import Suite
from tunesmith.coordinator.session import run_on_cluster
from tunesmith.coordinator.settings import Settings
from tunesmith.dashboards.comparison import compare
from tunesmith.devices import default_device
from tunesmith.storage.benchmarks import latest_measurements, runs_where
from tunesmith.storage.database import Database
from tunesmith.storage.schema import benchmarks
from tunesmith.target import Target
from tunesmith.workers.errors import TrialError
from tunesmith.workers.pool import Pool
from tunesmith.workspace import workspace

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


def run_commands(path, count):
    for _ in range(count):
        command = [sys.executable, "-m", "tunesmith", "bench", __file__, "--db", path]
        subprocess.run(command, check=True, stdout=sys.stderr)


def run_on_one_cluster(path, count):
    request = Request(Suite.read(Path(__file__)), Target.current(default_device()))

    def fail():
        raise RuntimeError("an error costs the trial process")

    async def work():
        with Pool(request.target, PRELOAD) as pool:
            for _ in range(count):
                await BenchmarkRun(request, Settings.checked(path, None, None)).run_on(pool)
                with suppress(TrialError):
                    await pool.inspect(fail)

    with workspace() as folder:
        run_on_cluster(None, folder, work)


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
    repeats = len(runs)
    for repeat, before in enumerate(runs):
        after = runs[(repeat + repeats // 2) % repeats]
        name = list(OPERATORS)[repeat % len(OPERATORS)]
        false += bool(compare(unchanged(before), unchanged(after)).regressions)
        flagged = compare(unchanged(before), slowed_at(after, name)).regressions
        found += name in [change.case_name for change in flagged]
    loads = [row["conditions"].get("load", 0) for rows in runs for row in rows]
    print(f"Unchanged code was flagged in {false} of {repeats} repeats (target: under 5%).")
    print(f"The slowdown was flagged in {found} of {repeats} (target: over 90%).")
    print(f"Load on {os.cpu_count()} cores: {statistics.median(loads):.1f}, at most {max(loads)}.")
    return false < MOST_FALSE * repeats and found > LEAST_FOUND * repeats


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=40)
    parser.add_argument("--db", type=Path, metavar="FILE")
    parser.add_argument("--one-cluster", action="store_true")
    args = parser.parse_args()
    if args.repeats < 2:
        parser.error("--repeats must be at least 2")
    with tempfile.TemporaryDirectory() as folder:
        path = args.db or Path(folder, "runs.db")
        if (missing := args.repeats - len(finished_runs(path))) > 0:
            (run_on_one_cluster if args.one_cluster else run_commands)(path, missing)
        sys.exit(0 if report(finished_runs(path)[: args.repeats]) else 1)


main() if __name__ == "__main__" else declare()
