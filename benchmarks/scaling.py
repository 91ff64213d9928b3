"""How one job scales from 1 device to 64, in a simulation.

    python -m benchmarks.scaling LANDSCAPE... [--devices 1 8 64] [--kernels 4] [--slower 1]

Ray, PostgreSQL, the pool, the trial processes and the coordinator are real. A trial waits out the
compile and run times that a landscape recorded. Each device has two builders and as many tasks as
a lone one has, so with perfect scaling all sizes take the same time. 64 devices need 13 GB.
A few searches take 15% more or less with their luck, so small sizes are a mean of several jobs.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import time
from asyncio import sleep
from functools import partial
from pathlib import Path

import psutil
from threadpoolctl import threadpool_limits

from tests.cluster.bed import FRUGAL_RAY
from tests.cluster.simulated import Replayed, ReplayedProblem, SimulatedTarget
from tests.storage.server import running
from tunesmith.coordinator.clock import Clock
from tunesmith.coordinator.heartbeat import heartbeat
from tunesmith.coordinator.services import Services
from tunesmith.coordinator.session import run_on_cluster
from tunesmith.coordinator.task import Task
from tunesmith.coordinator.turns import decide_all
from tunesmith.replay.landscape import read_landscape
from tunesmith.report.progress import Progress
from tunesmith.search.grid import point_of
from tunesmith.space.variant import STOCK
from tunesmith.storage.database import Database
from tunesmith.storage.journal import Journal
from tunesmith.storage.records import TaskRecord
from tunesmith.workers.pool import Pool
from tunesmith.workspace import workspace

TARGET = SimulatedTarget("cuda")
BUILDERS = 2  # for each device
LEAST_DEVICE_JOBS = 4  # devices times jobs, in a row of the table
# Two hundred workers start on few cores.
PATIENT_RAY = {
    "RAY_worker_register_timeout_seconds": "900",
    "RAY_worker_maximum_startup_concurrency": "4",
}


def task_of(kernel, place, shape, slower):
    stock = Replayed("stock", (slower * 2e-6 * shape.optimum,))

    def candidate(variant):
        if variant == STOCK:
            return stock
        point = point_of(shape.space.branches[0], variant)
        row = shape.rows[point]
        samples = tuple(slower * 1e-6 * each for each in row.samples)
        compiling = slower * row.compile_seconds
        return Replayed(str(point), samples, compiling, f"{kernel} {point}", row.binary)

    record = TaskRecord(f"{kernel} {place}", "kernel", kernel, {}, kernel, dict(shape.sizes))
    problem = ReplayedProblem(TARGET.device, stock)
    return Task(record, TARGET, shape.space, problem, candidate, binaries=kernel)


def tasks_of(landscapes, job, devices, arguments):
    """Each device's are the same kernels and shapes, under new names: so nothing is shared."""
    for device in range(devices):
        for number in range(arguments.kernels):
            shapes = landscapes[number % len(landscapes)].shapes
            for place in range(number, number + arguments.shapes):
                shape = shapes[place % len(shapes)]
                kernel = f"kernel {job}.{device}.{number}"
                yield task_of(kernel, place, shape, arguments.slower), 1.0


async def measure(jobs, devices, journal, progress):
    with Pool(TARGET) as pool:
        await pool.ready()
        while (pool.devices, pool.builders) != (devices, BUILDERS * devices):
            await sleep(0.5)
        services = Services.of(pool, journal, Clock(math.inf), progress)
        started, own, _ = time.monotonic(), time.process_time(), psutil.cpu_percent()
        for tasks in jobs:
            await decide_all(tasks, services)
        seconds = time.monotonic() - started
        return {
            "devices": devices,
            "seconds": seconds / len(jobs),
            "trials": progress.trials // len(jobs),
            "builders": pool.spent()["building"] / pool.builders / seconds,
            "coordinator": (time.process_time() - own) / seconds,
            "machine": psutil.cpu_percent() / 100,
        }


def run_one(arguments):
    devices = arguments.only
    resources = json.dumps({"GPU": devices, "CPU": (1 + BUILDERS) * devices})
    os.environ.update(FRUGAL_RAY | PATIENT_RAY, RAY_OVERRIDE_RESOURCES=resources)
    landscapes = [*map(read_landscape, arguments.landscapes)]
    count = math.ceil(LEAST_DEVICE_JOBS / devices)
    jobs = [list(tasks_of(landscapes, job, devices, arguments)) for job in range(count)]
    with running() as server, workspace() as folder, threadpool_limits(1, "blas"):
        journal = Journal(Database(server.url(), writable=True), "simulation")
        with heartbeat(journal, progress := Progress()):
            work = partial(measure, jobs, devices, journal, progress)
            print(json.dumps(run_on_cluster(None, folder, work)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("landscapes", type=Path, nargs="+")
    parser.add_argument("--devices", type=int, nargs="+", default=[1, 8, 32, 64])
    parser.add_argument("--kernels", type=int, default=4, help="for each device")
    parser.add_argument("--shapes", type=int, default=1, help="of a kernel; they share its builds")
    parser.add_argument("--slower", type=float, default=1.0, help="multiplies all recorded times")
    parser.add_argument("--only", type=int, help="run this many devices here, and print JSON")
    arguments = parser.parse_args()
    if arguments.only:
        return run_one(arguments)
    print("devices  seconds  trials  trials/s  efficiency  busy: builders  coordinator  machine")
    first = None
    for devices in arguments.devices:
        command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], f"--only={devices}"]
        row = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        first = first or row
        print(
            f"{devices:7} {row['seconds']:8.1f} {row['trials']:7} "
            f"{row['trials'] / row['seconds']:9.1f} {first['seconds'] / row['seconds']:11.0%} "
            f"{row['builders']:15.0%} {row['coordinator']:12.0%} {row['machine']:8.0%}",
            flush=True,
        )
    return None


if __name__ == "__main__":
    main()
