"""Seeded faults under jobs on three Ray nodes and PostgreSQL. It needs root.

    python -m tests.cluster.faults [--faults 60] [--seed 0] [--per-job 1] [--placement]

Trials are simulated, so that a job takes seconds. It prints a line of JSON for each job, and
stops at the first that does not pass its audit.
"""

import argparse
import itertools
import json
import random
import signal
import time
from contextlib import contextmanager, suppress

import psutil

from tests.cluster.bed import ACTOR, ZYGOTE, Bed, enter_namespaces, filled, wait_until
from tests.cluster.simulated import HANG, SLOWNESS, SimulatedTarget


def _victim(job, luck, find):
    return luck.choice(job.until(lambda: [p for n in job.bed.nodes for p in find(n)], "a worker"))


def _trial_processes(node):
    forks = node.processes(ZYGOTE)
    with suppress(psutil.NoSuchProcess):
        return [process for process in forks if process.parent() in forks]
    return []


def _working_node(job, luck):
    return _victim(job, luck, lambda node: [node] if _trial_processes(node) else [])


def _signal(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


@contextmanager
def _frozen(processes):
    _signal(processes, signal.SIGSTOP)
    try:
        yield
    finally:
        _signal(processes, signal.SIGCONT)


def _publish_more(job):
    """So all that was under way has been done somewhere."""
    wanted = len(job.plans()) + 2
    job.until(lambda: len(job.plans()) >= wanted, "more plans")


def kill_trial(job, luck):
    _signal([_victim(job, luck, _trial_processes)], signal.SIGKILL)


def kill_actor(job, luck):
    _signal([_victim(job, luck, lambda node: node.processes(ACTOR))], signal.SIGKILL)


def kill_node(job, luck):
    """And the one that joins in its place must be used."""
    (node := _working_node(job, luck)).kill()
    node.start()
    job.until(lambda: node.name in job.builders() | job.timers(), f"{node.name} to be used")


def kill_coordinator(job, luck):
    job.process.kill()
    job.process.join()


def hang_trial(job, luck):
    orders = [node.disk / HANG for node in job.bed.nodes if node.name in job.timers()]
    (order := luck.choice(orders)).touch()
    job.until(lambda: not order.exists(), "a trial to hang")
    job.hangs += 1
    _publish_more(job)


def hang_actor(job, luck):
    """For good."""
    _signal([_victim(job, luck, lambda node: node.processes(ACTOR))], signal.SIGSTOP)


def hang_node(job, luck):
    with _frozen(_working_node(job, luck).processes()):
        _publish_more(job)


def restart_database(job, luck):
    job.bed.server.stop()
    time.sleep(luck.uniform(0, 2))
    job.bed.server.start()


def partition(job, luck):
    with _working_node(job, luck).cut_off():
        _publish_more(job)


def fill_node_disk(job, luck):
    with filled(_working_node(job, luck).disk):
        _publish_more(job)


def fill_database_disk(job, luck):
    with filled(job.bed.database_disk):
        wait_until(lambda: job.process.exitcode, "the job to meet the full disk")
    job.bed.server.stop()
    job.bed.server.start()


SHORT = [
    kill_trial,
    kill_actor,
    kill_node,
    kill_coordinator,
    hang_actor,
    restart_database,
    partition,
    fill_node_disk,
]
FAULTS = [*SHORT, hang_trial, hang_node, fill_database_disk]


def survive(bed, name, faults, luck):
    from tests.cluster.watch import Watched, require_no_worker_left

    started, target = time.monotonic(), SimulatedTarget(luck.choice(["cpu", "cuda"]))
    job = Watched(bed, name, target)
    try:
        for fault in faults:
            job.go_on(luck.randint(1, 60))
            fault(job, luck)
        job.finish()
        trials = job.audit()
        require_no_worker_left(bed)
    except AssertionError as error:
        error.add_note(f"After {[each.__name__ for each in faults]}, it said:\n{job.said()}")
        raise
    for node in bed.nodes:
        if not node.processes("raylet/raylet"):  # Ray ends a node that it has given up on
            node.kill()
            node.start()
        node.wait()
    report = {"faults": [each.__name__ for each in faults], "device": target.device}
    return report | {
        "runs": job.runs,
        "trials": trials,
        "seconds": round(time.monotonic() - started),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=5 * len(FAULTS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--per-job", type=int, default=1)
    parser.add_argument("--placement", action="store_true", help="also see where work goes")
    arguments = parser.parse_args()
    enter_namespaces(__spec__.name)
    from tunesmith.storage.database import Database

    bed = Bed()
    # Their speeds differ, so that comparing times from two of them would crown the wrong variant.
    for gpus, slowness in [(1, 1), (1, 2), (0, 3)]:
        bed.add_node(gpus, **{SLOWNESS: str(slowness)})
    Database(bed.server.url(), writable=True)
    for node in bed.nodes:
        node.wait()
    luck = random.Random(arguments.seed)
    faults = list(itertools.islice(itertools.cycle(FAULTS), arguments.faults))
    luck.shuffle(faults)
    for first in range(0, len(faults), arguments.per_job):
        report = survive(bed, f"job{first}", faults[first : first + arguments.per_job], luck)
        print(json.dumps(report), flush=True)
    if arguments.placement:
        from tests.cluster.placement import observe

        print(json.dumps(observe(bed)), flush=True)


if __name__ == "__main__":
    main()
