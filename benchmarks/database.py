"""Lookup, `status` and the tuner's queries, on a million made-up decisions and ten million trials.

python benchmarks/database.py PATH|URL [DECISIONS]

An empty database is filled first, which takes minutes and about 3 GB.
"""

import gc
import multiprocessing
import random
import socket
import statistics
import subprocess
import sys
import time
from importlib import import_module

import sqlalchemy as sa

from tunesmith.handwritten.stored import DescribedTarget
from tunesmith.lookup.service import Lookup
from tunesmith.report.status import status_of
from tunesmith.storage import queries, schema
from tunesmith.storage.database import Database
from tunesmith.storage.journal import Journal
from tunesmith.storage.records import PlanRecord, TaskRecord, TrialRecord

TRIALS_EACH, SITES_EACH, TASKS_A_RUN, FAMILIES = 10, 5, 100, 1000
PROCESSES, ROUNDS = 200, 5
VARIANT = {"name": "launch", "params": {"XBLOCK": 128, "num_warps": 4}, "version": ""}
CHOICES = {f"kernel/{site}": VARIANT for site in range(SITES_EACH)}
SCATTER, PRIME, PAD = 2654435761, 4294967291, "f" * 22  # so that keys look like digests

FIRST_LOOKUP = """
import sys, time, psutil, torch._inductor.compile_fx
memory, started = psutil.Process().memory_info().rss, time.perf_counter()
from tunesmith.lookup.service import Lookup
lookup = Lookup(sys.argv[1])
with lookup.harmless():
    stored = lookup.stored_choices(sys.argv[2], sys.argv[3:])
    from tunesmith.lookup.plan import Plan
    from tunesmith.rules.registry import registered
    Plan.from_json(stored[0]).rewrites(registered())
print(time.perf_counter() - started, psutil.Process().memory_info().rss - memory, time.time())
"""


def key_of(number):
    return f"{number * SCATTER % PRIME}{PAD}"


def fill(database, target, decisions):
    n = sa.column("n", sa.BigInteger)
    key = sa.cast(n * SCATTER % PRIME, sa.Text) + PAD

    def owner(each):
        return (n - 1) // each + 1

    def add(table, count, **values):
        numbers = sa.select(sa.cast(1, sa.BigInteger).label("n")).cte("numbers", recursive=True)
        numbers = numbers.union_all(sa.select(numbers.c.n + 1).where(numbers.c.n < count))
        columns = [
            value if isinstance(value, sa.ColumnElement) else sa.literal(value, table.c[name].type)
            for name, value in values.items()
        ]
        with database.write() as connection:
            if connection.dialect.name == "sqlite":
                connection.exec_driver_sql("PRAGMA cache_size = -500000")
            rows = sa.select(*columns).select_from(numbers)
            connection.execute(table.insert().from_select(list(values), rows))

    with database.write() as connection:
        connection.execute(
            schema.targets.insert(), {"key": target.key, "description": target.to_json()}
        )
    times = {"seconds": 1e-3, "stock_seconds": 2e-3}
    named = {"target_key": target.key, "label": "made up"}
    family = sa.cast(n % FAMILIES, sa.Text)
    add(schema.runs, decisions // TASKS_A_RUN, workload=key, ending="finished")
    add(schema.tasks, decisions, key=key, kind="kernel", definition={}, family=family, **named)
    add(
        schema.trials,
        decisions * TRIALS_EACH,
        task_id=owner(TRIALS_EACH),
        run_id=owner(TRIALS_EACH * TASKS_A_RUN),
        stage="screen",
        variant=VARIANT,
        status="ok",
        **times,
    )
    add(
        schema.decisions,
        decisions,
        task_id=n,
        run_id=owner(TASKS_A_RUN),
        trial_id=n * TRIALS_EACH,
        variant=VARIANT,
        stock_is_wrong=False,
        **times,
    )
    run = owner(TASKS_A_RUN // SITES_EACH)
    add(schema.plans, decisions // SITES_EACH, graph_key=key, run_id=run, choices=CHOICES, **named)
    add(
        schema.plan_sites,
        decisions,
        plan_id=owner(SITES_EACH),
        decision_id=n,
        site_key="kernel/" + sa.cast(n % SITES_EACH, sa.Text),
        label="made up",
        occurrences=1,
    )
    with database.write() as connection:
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql("ANALYZE")  # as the server soon would


def report(name, call, limit, rounds=200):
    """`call` gets a random number up to `limit`."""
    seconds = []
    for number in random.choices(range(1, limit + 1), k=rounds):
        started = time.perf_counter()
        call(number)
        seconds.append(time.perf_counter() - started)
    print(f"{name}: median {statistics.median(seconds) * 1e3:.2f} ms", flush=True)


def first_lookup(name, place, target, rounds=ROUNDS):
    """In a new process that has imported Inductor: the imports, the query, and reading the plan."""
    command, found = [sys.executable, "-c", FIRST_LOOKUP, place, target.key, key_of(1)], []
    for _ in range(rounds):
        seconds, memory, ended = map(float, subprocess.check_output(command).split())
        found.append((seconds, memory / 1e6, time.time() - ended))
    seconds, memory, leaving = map(statistics.median, zip(*found, strict=True))
    print(f"{name}: {seconds:.2f} s, {memory:.0f} MB; exit in {leaving:.2f} s", flush=True)


def crowd(place, target):
    """Forked after the imports, so that they all connect at one moment."""
    context = multiprocessing.get_context("fork")
    import_module("tunesmith.lookup.source")
    gc.freeze()  # or each one's collector would copy the heap that they share
    start, answers = context.Barrier(PROCESSES), context.SimpleQueue()

    def look_up(number):
        lookup, stored = Lookup(place), None
        start.wait()
        started = time.perf_counter()
        with lookup.harmless():
            stored = lookup.stored_choices(target.key, [key_of(number + 1)])
        answers.put((stored == [CHOICES], time.perf_counter() - started))
        start.wait()

    processes = [context.Process(target=look_up, args=[number]) for number in range(PROCESSES)]
    for process in processes:
        process.start()
    right, seconds = zip(*(answers.get() for _ in processes), strict=True)
    for process in processes:
        process.join()
    print(f"{PROCESSES} at once: {sum(right)} answered, the slowest in {max(seconds):.2f} s")


def tuner_queries(database, target, tasks):
    journal, trial = Journal(database, "benchmark"), TrialRecord("screen", VARIANT, "ok")

    def publish(number):
        plan = queries.current_plan(database, target.key, key_of(number))
        sites = queries.sites_of(database, plan)
        journal.publish(target, PlanRecord(plan.graph_key, plan.label, plan.choices), sites)

    for name, call in {
        "add a task": lambda n: journal.add_task(target, TaskRecord(key_of(n), "", "", {})),
        "add a trial": lambda n: journal.add_trial(n, trial),
        "a task's decisions": lambda n: queries.decisions_on_any_target(database, key_of(n)),
        "a task's trials": lambda n: queries.trials_of(database, n),
        "a family": lambda n: queries.tried_in_family(database, str(n % FAMILIES), "cpu"),
        "its results": lambda n: queries.ratios_of(database, range(n, n + 12)),
        "starting points": lambda _: queries.tasks_named(database, "start", ["kernel"]),
        "a plan's other targets": lambda n: queries.targets_with_plan(database, key_of(n)),
        "read and publish a plan": publish,
    }.items():
        report(name, call, tasks // SITES_EACH, rounds=20)


def main(place, decisions=1_000_000):
    database, target, decisions = (
        Database(place, writable=True),
        DescribedTarget({"device": "cpu"}),
        int(decisions),
    )
    if queries.latest_run(database) is None:
        fill(database, target, decisions)
    lookup = Lookup(place)
    report(
        "one graph",
        lambda n: lookup.stored_choices(target.key, [key_of(n)])[0],
        decisions // SITES_EACH,
    )
    crowd(place, target)
    report("status", lambda _: status_of(Database(place), 50), 1, rounds=3)
    tuner_queries(database, target, decisions)
    first_lookup("first lookup", place, target)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://127.0.0.1:{silent.getsockname()[1]}/plans"
        first_lookup("a server that never answers", url, target, rounds=1)
    first_lookup("a server that is down", url, target, rounds=1)


if __name__ == "__main__":
    main(*sys.argv[1:]) if 1 < len(sys.argv) < 4 else sys.exit(__doc__)
