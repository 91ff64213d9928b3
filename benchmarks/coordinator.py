"""Trials a second of one coordinator, and its memory, in a simulation with instant workers.

    python benchmarks/coordinator.py LANDSCAPE [--trials 1000000] [--alone]

The search, scheduler, finals and SQLite are the real ones. Times come from the landscape, whose
kernel is tuned again and again under new names. Ray takes no part.
"""

import argparse
import asyncio
import itertools
import math
import statistics
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import psutil
from threadpoolctl import threadpool_limits

from tunesmith.coordinator import decide, turns
from tunesmith.coordinator.clock import Clock
from tunesmith.coordinator.services import Services
from tunesmith.coordinator.task import Task
from tunesmith.replay.landscape import read_landscape
from tunesmith.report.progress import Progress
from tunesmith.search.grid import point_of
from tunesmith.space.variant import STOCK
from tunesmith.storage.database import Database
from tunesmith.storage.journal import Journal
from tunesmith.storage.records import TaskRecord
from tunesmith.workers.protocol import Baseline, Outcome

TARGET = SimpleNamespace(key="simulated", device="cuda", to_json=lambda: {"device": "cuda"})
CONDITIONS = {"method": "cuda events", "cache": "flushed", "sm_mhz": 1980, "memory_mhz": 2619}
REPORTS = 10


class InstantContest:
    def __init__(self, shape):
        self._shape = shape
        self.baseline = Baseline(2 * shape.optimum, None)

    async def open(self):
        pass

    async def build(self, candidates):
        pass

    async def screen(self, variant, **_):
        row = self._shape.rows[point_of(self._shape.space.branches[0], variant)]
        if not row.samples:
            return Outcome("failed", "out of shared memory")
        return Outcome(
            "ok",
            seconds=statistics.median(row.samples),
            baseline_seconds=self.baseline.seconds,
            build_seconds=row.compile_seconds,
            samples=row.samples,
            conditions=CONDITIONS,
            build={"binary": row.binary},
            beats_incumbent=True,
        )

    async def heat(self, variants):
        return [await self.screen(variant) for variant in variants]

    async def duel(self, challenger, incumbent):
        assert incumbent == STOCK
        return await self.screen(challenger)


@asynccontextmanager
async def instant_contest(pool, shape, beside=None):
    yield InstantContest(shape)


def tasks_of(landscape, kernel, alone):
    for place, shape in enumerate(landscape.shapes):
        family = f"{kernel} {place}" if alone else kernel
        record = TaskRecord(f"{kernel} {place}", "kernel", kernel, {}, family, dict(shape.sizes))
        yield Task(record, TARGET, shape.space, shape, lambda variant: variant, binaries=family), 1


async def run(landscape, database, trials, alone):
    pool = SimpleNamespace(builders=16, builders_per_device=16, seats=4, devices=1)
    progress = Progress()
    services = Services.of(pool, Journal(database, "simulation"), Clock(math.inf), progress)
    since, reported = time.monotonic(), 0
    for number in itertools.count():
        await turns.decide_all(tasks_of(landscape, f"kernel {number}", alone), services)
        if progress.trials >= min(reported + trials / REPORTS, trials):
            rate = (progress.trials - reported) / (time.monotonic() - since)
            megabytes = psutil.Process().memory_info().rss / 1e6
            print(f"{progress.trials:9,} trials: {rate:5,.0f}/s, {megabytes:4.0f} MB", flush=True)
            since, reported = time.monotonic(), progress.trials
        if progress.trials >= trials:
            return


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("landscape", type=Path)
    parser.add_argument("--trials", type=int, default=1_000_000)
    parser.add_argument("--alone", action="store_true", help="the search chooses every trial")
    arguments = parser.parse_args()
    landscape = read_landscape(arguments.landscape)
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(turns, "contest", instant_contest),
        patch.object(decide, "contest", instant_contest),
        threadpool_limits(1, "blas"),
    ):
        database = Database(Path(folder) / "trials.db", writable=True)
        asyncio.run(run(landscape, database, arguments.trials, arguments.alone))


if __name__ == "__main__":
    main()
