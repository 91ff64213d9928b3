"""How soon each page answers with a million made-up trials, while a simulated run is writing.

python benchmarks/dashboard.py sqlite|postgresql [SHAPE...]

The shapes are many-runs, one-run and one-task. PostgreSQL's server must be installed.
"""

import multiprocessing
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from urllib.request import urlopen

import sqlalchemy as sa

from tunesmith.storage import schema
from tunesmith.storage.benchmarks import BenchmarkLog
from tunesmith.storage.database import Database
from tunesmith.storage.journal import Journal
from tunesmith.storage.records import TrialRecord

TRIALS, SEED, SITES_A_PLAN, WORKLOADS = 1_000_000, 1000, 10, 200
SHAPES = {"many-runs": (2000, 50_000), "one-run": (1, 2000), "one-task": (1, 1)}  # runs, tasks
SUITE_RUNS, CASES, PROVIDERS = 40, 100, 4
ROUNDS, READERS, CROWD_SECONDS, COMMITS_A_SECOND = 5, 8, 10, 10
PAGES = [
    *("", "run?id=1", "run?id=1&trials_page=50000", "workload?name=train_0.py", "task?id=1"),
    *("benchmarks", "benchmark?id=1", "history?suite=made_up", "targets?suite=made_up"),
]


class Target:
    def __init__(self, key):
        self.key = key

    def to_json(self):
        return {"device": "cuda", "model": f"made-up {self.key}"}


def made_up_trial():
    params = {axis: 16 << random.randrange(5) for axis in ("BLOCK_M", "BLOCK_N", "BLOCK_K")}
    variant = {"name": "launch", "params": params, "version": ""}
    if random.random() < 0.18:
        return TrialRecord("screen", variant, "failed", f"needs {random.randrange(1 << 20)} bytes")
    seconds = 1e-3 * random.uniform(0.5, 3)
    samples = [seconds * random.uniform(0.98, 1.02) for _ in range(10)]
    stage = "heat" if random.random() < 0.05 else "screen"
    return TrialRecord(stage, variant, "ok", None, seconds, 1e-3, samples=samples)


def fill(database, runs, tasks):
    fill_benchmarks(database)
    variant, plans = made_up_trial().variant, range(1, max(tasks // SITES_A_PLAN, 1) + 1)
    times, named = {"seconds": 5e-4, "stock_seconds": 1e-3}, {"target_key": "a", "label": "made up"}
    graphs = [[] for _ in range(runs)]
    for plan in plans:
        graph = {"graph_key": str(plan), "calls": 10, **named}
        graphs[(plan - 1) * runs // len(plans)].append(graph)
    numbers = range(1, tasks + 1)
    rows = {
        schema.runs: [
            {"workload": f"train_{run % WORKLOADS}.py", "ending": "finished", "graphs": own}
            | {"seconds": 600.0}
            for run, own in enumerate(graphs)
        ],
        schema.tasks: [
            {"key": str(task), "kind": "site", "definition": {}, **named} for task in numbers
        ],
        schema.decisions: [
            {"task_id": task, "run_id": (task - 1) * runs // tasks + 1, "variant": variant}
            | {"stock_is_wrong": False, **times}
            for task in numbers
        ],
        schema.plans: [
            {"graph_key": graph["graph_key"], "run_id": run, **named, **times}
            | {"choices": dict.fromkeys(map(str, range(SITES_A_PLAN)), variant)}
            for run, own in enumerate(graphs, 1)
            for graph in own
        ],
        schema.plan_sites: [
            {"plan_id": (task - 1) // SITES_A_PLAN + 1, "decision_id": task, "occurrences": 1}
            | {"site_key": str(task % SITES_A_PLAN), "label": "made up"}
            for task in numbers
        ],
        schema.trials: [
            vars(made_up_trial())
            | {"task_id": n * tasks // TRIALS + 1, "run_id": n * runs // TRIALS + 1}
            for n in range(SEED)
        ],
    }
    trials = schema.trials
    copied = [each for each in trials.c if each.name not in ("id", "task_id", "run_id")]
    with database.write() as connection:
        for table, values in rows.items():
            connection.execute(table.insert(), values)
        for first in range(SEED, TRIALS, SEED):
            n = trials.c.id + (first - 1)
            owners = n * tasks // TRIALS + 1, n * runs // TRIALS + 1
            copies = sa.select(*copied, *owners).where(trials.c.id <= SEED).order_by(trials.c.id)
            connection.execute(trials.insert().from_select([*copied, "task_id", "run_id"], copies))


def fill_benchmarks(database):
    for run in range(SUITE_RUNS):
        log = BenchmarkLog(database, "made_up", None, None)
        rows = [
            {"case_name": f"n={case}", "parameters": {"n": case}, "direction": "forward"}
            | {"provider": str(provider), "status": "ok", "seconds": 1e-3}
            | {"samples": [random.uniform(0.98e-3, 1.02e-3) for _ in range(15)]}
            for case in range(CASES)
            for provider in range(PROVIDERS)
        ]
        log.put(Target("ab"[run % 2]), rows)
        log.end("finished", 60)


def write(place, stop, answers):
    """As a fast run does: trials in batches, and a heartbeat."""
    journal, waits = Journal(Database(place, writable=True), "train_0.py"), []
    while not stop.wait(1 / COMMITS_A_SECOND):
        for _ in range(20):
            journal.queue_trial(1, made_up_trial())
        started = time.perf_counter()
        journal.add_trial(1, made_up_trial())
        waits.append(time.perf_counter() - started)
        journal.beat({"stage": "searching", "tasks": 1, "tasks_done": 0, "best_gain": 1.0}, None)
    answers.put(waits)


def seconds_for(url):
    started = time.perf_counter()
    with urlopen(url) as answer:
        answer.read()
    return time.perf_counter() - started


def keep_reading(url):
    until = time.monotonic() + CROWD_SECONDS
    while time.monotonic() < until:
        seconds_for(url)


def serve(place, stack):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "tunesmith", "dashboard", "--db", place, "--port", str(port)]
    process = stack.enter_context(subprocess.Popen(command))
    stack.callback(process.terminate)
    while process.poll() is None:
        with suppress(OSError):
            seconds_for(f"http://127.0.0.1:{port}/static/style.css")
            return f"http://127.0.0.1:{port}/"
        time.sleep(0.1)
    sys.exit("The dashboard did not start.")


def measure(place, runs):
    stop, answers = multiprocessing.Event(), multiprocessing.SimpleQueue()
    with ExitStack() as stack:
        url = serve(place, stack)
        multiprocessing.Process(target=write, args=[place, stop, answers], daemon=True).start()
        time.sleep(1)
        for page in [*PAGES, f"run?id={runs + 1}"]:
            seconds = [seconds_for(url + page) for _ in range(ROUNDS)]
            median, worst = statistics.median(seconds), max(seconds)
            print(f"  /{page:30} median {median:.2f} s, worst {worst:.2f} s")
        with ThreadPoolExecutor(READERS) as crowd:
            list(crowd.map(keep_reading, [url + "task?id=1"] * READERS))
        stop.set()
        waits = answers.get()
    print(f"  {len(waits)} commits beside up to {READERS} readers: worst {max(waits):.2f} s")


def main(kind, *shapes):
    random.seed(0)
    for shape in shapes or SHAPES:
        with ExitStack() as stack:
            if kind == "postgresql":
                sys.path.append(str(Path(__file__).parents[1]))
                from tests.storage.server import running

                server = stack.enter_context(running())
                place = server.new_database()
            else:
                place = f"{stack.enter_context(tempfile.TemporaryDirectory())}/plans.db"
            database = Database(place, writable=True)
            fill(database, *SHAPES[shape])
            database.disconnect()
            if kind == "postgresql":
                server.execute("VACUUM ANALYZE", place)  # as the server soon would
            print(f"{kind}, {shape}", flush=True)
            measure(place, SHAPES[shape][0])


if __name__ == "__main__":
    is_known = sys.argv[1:2] in (["sqlite"], ["postgresql"]) and {*sys.argv[2:]} <= {*SHAPES}
    main(*sys.argv[1:]) if is_known else sys.exit(__doc__)
