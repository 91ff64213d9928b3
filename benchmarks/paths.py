"""Each feature through its interface, at a usual size and at about ten times that.

python benchmarks/paths.py [start] [tuning] [capture] [bench] [database] [--postgres URL]

It prints the rows of a Markdown table as they come. The URL names a server where it may create
databases, which it drops again.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psycopg
import sqlalchemy as sa
from database import fill
from layers import CALLS_A_LAYER

from tunesmith.handwritten.stored import DescribedTarget
from tunesmith.storage import schema
from tunesmith.storage.database import Database

LAYERS = str(Path(__file__).with_name("layers.py"))
COLD = {"TORCHINDUCTOR_FX_GRAPH_CACHE": "0", "TORCHINDUCTOR_AUTOGRAD_CACHE": "0"}
FROM_PYTHON = """
import sys, time, layers, tunesmith
model, x = layers.model_and_input(sys.argv[1])
started = time.perf_counter()
assert tunesmith.tune(model, x, db=sys.argv[2]).trials == 0
print(time.perf_counter() - started)
"""
SUITE = """
import torch, tunesmith
grid = {{"rows": [*range(8, 8 + {cases})]}}
providers = {{"eager": "eager", "by hand": lambda x: x / x.norm(dim=-1, keepdim=True)}}
normalize = lambda x: torch.nn.functional.normalize(x, dim=-1)
tunesmith.benchmark(normalize, lambda rows: torch.randn(rows, 768), grid=grid, providers=providers)
"""


def python(*arguments, **environment):
    """Its seconds, and all that it printed."""
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"OMP_NUM_THREADS": "1"} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stdout)
    return time.perf_counter() - started, done.stdout


def tunesmith(command, db, *arguments, **environment):
    return python("-m", "tunesmith", command, "--db", db, *arguments, **environment)


def steps(printed):
    return json.loads(re.search(r'^{"first".*', printed, re.M)[0])


def row(name, *cells):
    shown = (f"{cell:.3g} s" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {name} | {' | '.join(shown)} |", flush=True)


def rows(title, sizes, measure):
    found = [measure(size) for size in sizes]
    row(f"**{title}**", *(f"**{size:,}**" for size in sizes))
    for name in found[0]:
        row(name, *(each[name] for each in found))


def start(folder, options):
    for name, arguments in [
        ("`tunesmith --help`", ["-m", "tunesmith", "--help"]),
        ("`import tunesmith`, with Python's own start", ["-c", "import tunesmith"]),
    ]:
        row(name, statistics.median(python(*arguments)[0] for _ in range(9)), "")


def tuning(folder, options):
    def measure(layers):
        db, script = folder / f"{layers}.db", [LAYERS, layers]
        seconds, printed = tunesmith("tune", db, *script)
        with Database(db).read() as connection:
            first = connection.scalar(sa.select(sa.func.min(schema.trials.c.created)))
        again, repeated = tunesmith("tune", db, *script)
        assert "Nothing to do" in repeated, repeated
        tunesmith("run", db, *script)  # fills torch's caches
        alone, plain = python(*script)
        stock, tuned = steps(plain), steps(tunesmith("run", db, *script)[1])
        in_python = python("-c", FROM_PYTHON, layers, db, PYTHONPATH=str(Path(LAYERS).parent))[1]
        return {
            "the script alone, under `python`": alone,
            "`tune`, until converged": seconds,
            "its trials": re.search(r"Finished after (\d+)", printed)[1],
            "from the script's last line to the first trial's end": (
                first.timestamp() - steps(printed)["ended"]
            ),
            "the gain of a step": f"{stock['step'] / tuned['step']:.2f}x",
            "`tune` again, with no trial": again,
            "`tunesmith.tune` again": float(in_python.split()[-1]),
            "`run`: the first call over stock's": f"{tuned['first'] / stock['first']:.2f}x",
            "`explain`": tunesmith("explain", db, *script)[0],
        }

    python(LAYERS, 1)  # a machine's first compile probes its instruction sets
    rows("layers", [4, 32], measure)


def capture(folder, options):
    def measure(nodes):
        script = [LAYERS, nodes // CALLS_A_LAYER, "Gated"]
        with ThreadPoolExecutor() as beside:  # on a core each, so that both meet the same load
            stock = beside.submit(python, *script, **COLD)
            ours = steps(tunesmith("explain", folder / "none.db", *script, **COLD)[1])["first"]
        theirs = steps(stock.result()[1])["first"]
        return {"stock's compile": theirs, "with capture, over that": f"{ours / theirs:.2f}x"}

    python(LAYERS, 2, "Gated")
    rows("nodes of a graph", [500, 5000], measure)


def bench(folder, options):
    def measure(cases):
        db, suite = folder / f"bench{cases}.db", folder / "suite.py"
        suite.write_text(SUITE.format(cases=cases))
        return {
            "`bench`, with two eager providers": tunesmith("bench", db, suite)[0],
            "`compare`": tunesmith("compare", db, 1, 1)[0],
            "`report --benchmark`": tunesmith(
                "report", db, "--benchmark", 1, "-o", folder / f"bench{cases}.html"
            )[0],
        }

    rows("cases", [10, 100], measure)


def database(folder, options):
    def on_sqlite():
        return str(folder / f"{uuid.uuid4().hex}.db")

    def on_postgres():
        name = f"paths_{uuid.uuid4().hex}"
        server.execute(f"CREATE DATABASE {name}")
        made.callback(server.execute, f"DROP DATABASE {name} WITH (FORCE)")
        return sa.make_url(options.postgres).set(database=name).render_as_string(False)

    def measure(decisions):
        fill(Database(db := new(), writable=True), DescribedTarget({"device": "cpu"}), decisions)
        return {
            "`status`": tunesmith("status", db)[0],
            "`report`": tunesmith("report", db, "-o", f"{on_sqlite()}.html")[0],
            "`export`": tunesmith("export", db, on_sqlite())[0],
            "`import` of it all": tunesmith("import", new(), db)[0],
            "`revoke --run`": tunesmith("revoke", db, "--run", 1)[0],
            "`prune`": tunesmith("prune", db, "--keep-days", 0)[0],
        }

    with ExitStack() as made:
        new = on_sqlite
        rows("decisions in SQLite, with ten trials each", [2000, 20000], measure)
        if options.postgres:
            server = made.enter_context(psycopg.connect(options.postgres, autocommit=True))
            new = on_postgres
            rows("in PostgreSQL", [2000, 20000], measure)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (start, tuning, capture, bench, database)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--postgres")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in options.parts or parts:
            parts[name](Path(folder), options)
