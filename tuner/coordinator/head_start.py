"""Starting the workers while the program is still being captured, as they take many seconds."""

import asyncio
import os
import time
from pathlib import Path
from typing import Protocol

import psutil

from tunesmith.capture.announcements import Announcement, take_announcements
from tunesmith.capture.workload import Workload
from tunesmith.coordinator.job import Job, preload_for, run_job
from tunesmith.coordinator.made_up import is_made_up
from tunesmith.coordinator.session import run_on_cluster
from tunesmith.coordinator.settings import Settings
from tunesmith.devices import is_accelerator
from tunesmith.report.result import Result
from tunesmith.space.ranges import range_keys
from tunesmith.storage import queries
from tunesmith.storage.database import Database
from tunesmith.storage.errors import StorageError
from tunesmith.workers.errors import ClusterError
from tunesmith.workers.pool import Pool

_POLL_SECONDS = 0.05
_SPARE_BYTES_A_CORE = 2e9  # four times a worker's, since the program may yet grow


class Capture(Protocol):
    def is_over(self) -> bool: ...

    @property
    def workload(self) -> Workload: ...


def run_job_once_captured(capture: Capture, settings: Settings, folder: Path) -> Result:
    database = Database(settings.database)
    may_start_early = not settings.ray  # a shared cluster's devices are not to be held idle
    while not capture.is_over():
        for announced in take_announcements(folder):
            if may_start_early and _has_room() and not _is_tuned(announced, database):
                if result := _with_head_start(announced, capture, settings, folder):
                    return result
                may_start_early = False
        time.sleep(_POLL_SECONDS)
    return run_job(capture.workload, settings, folder)


def _has_room() -> bool:
    return psutil.virtual_memory().available > _SPARE_BYTES_A_CORE * len(os.sched_getaffinity(0))


def _is_tuned(announced: Announcement, database: Database) -> bool:
    keys = [announced.plan_key, *range_keys(announced.plan_key)]
    try:
        plans = queries.current_plans(database, announced.target.key, keys).values()
    except StorageError:  # no reason to stop the program; the job will meet it if it lasts
        return True
    return bool(plans) and all(plan.searched and not is_made_up(plan.note) for plan in plans)


def _with_head_start(
    first: Announcement, capture: Capture, settings: Settings, folder: Path
) -> Result | None:
    """None if Ray could not start, as beside a program that takes all of the machine."""
    on_gpu = is_accelerator(first.target.device)  # where programs often have both
    preload = preload_for(graphs=on_gpu or not first.is_kernel, kernels=on_gpu or first.is_kernel)

    has_started = False

    async def work() -> None:
        nonlocal has_started
        has_started = True
        with Pool(first.target, preload, job.progress.say) as pool:
            pool.warm_up()
            while not capture.is_over():
                await asyncio.sleep(_POLL_SECONDS)
            if job.begin(capture.workload):
                await job.tune(pool)

    try:
        with Job(settings) as job:
            run_on_cluster(None, folder, work, job.winds_down)
    except ClusterError:
        if has_started:
            raise
        return None
    return job.finish()
