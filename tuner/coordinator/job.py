"""A job from workload to result: its cluster, its signals, and how it ended."""

import asyncio
import os
import signal
import time
from pathlib import Path
from typing import TYPE_CHECKING

from tunesmith.capture.workload import Workload
from tunesmith.coordinator.clock import Clock
from tunesmith.coordinator.services import Services
from tunesmith.coordinator.settings import Settings
from tunesmith.coordinator.subject import Subject, untuned_subjects
from tunesmith.coordinator.tuning import tune_subjects
from tunesmith.report.assemble import graph_reports
from tunesmith.report.progress import Progress
from tunesmith.report.result import Ending, Result
from tunesmith.storage.database import Database
from tunesmith.storage.journal import Journal
from tunesmith.target import INTERPRETED
from tunesmith.workers.cluster import cluster
from tunesmith.workers.pool import Pool

if TYPE_CHECKING:  # they import Triton, which a torch for the CPU lacks
    from tunesmith.coordinator.kernel_subject import KernelSubject

PRELOAD = ["tunesmith.graph.problem"]
_KERNEL_PRELOAD = ["tunesmith.compiler.triton_cache", "tunesmith.handwritten.repeats"]
_KERNELS_SHARE = 0.4  # of the budget, where there are graphs too


def run_job(workload: Workload, settings: Settings, folder: Path) -> Result:
    """Tune what has no finished plan. It needs the main thread, and a process without Ray."""
    started = time.monotonic()
    database = Database(settings.database, writable=True)
    progress = Progress()
    ending: Ending = "nothing to do"
    subjects, kernels = untuned_subjects(workload, database), _untuned_kernels(workload, database)
    if subjects or kernels:
        journal = Journal(database, workload.name)
        ending = "failed"
        try:
            ending = _run(subjects, kernels, journal, progress, settings, folder)
        finally:
            journal.end(ending, time.monotonic() - started)
    graphs = graph_reports(database, workload)
    return Result(workload.name, graphs, ending, progress.trials, time.monotonic() - started)


def _untuned_kernels(workload: Workload, database: Database) -> "list[KernelSubject]":
    if not workload.kernels:
        return []
    if any(each.site.target.model.endswith(INTERPRETED) for each in workload.kernels):
        os.environ["TRITON_INTERPRET"] = "1"  # for workers; the script may have set it itself
    from tunesmith.coordinator.kernel_subject import untuned_kernels

    return untuned_kernels(workload, database)


def _run(
    subjects: list[Subject],
    kernels: "list[KernelSubject]",
    journal: Journal,
    progress: Progress,
    settings: Settings,
    folder: Path,
) -> Ending:
    clock = Clock(settings.budget)
    try:
        with progress.shown(clock), cluster(settings.ray, folder):
            asyncio.run(_tune(subjects, kernels, journal, clock, progress))
    except (asyncio.CancelledError, KeyboardInterrupt):
        return "interrupted"
    except ExceptionGroup as group:
        raise _first(group) from None
    if clock.interrupted:
        return "interrupted"
    left = [each.unfinished for each in subjects] + [each.unfinished for each in kernels]
    return "unfinished" if any(left) else "finished"


async def _tune(
    subjects: list[Subject],
    kernels: "list[KernelSubject]",
    journal: Journal,
    clock: Clock,
    progress: Progress,
) -> None:
    loop, main = asyncio.get_running_loop(), asyncio.current_task()
    assert main

    def interrupt() -> None:
        if clock.interrupted or not progress.trials:
            main.cancel()
        else:
            clock.interrupted = True
            progress.say("Confirming what was found. Ctrl-C again stops at once.")

    loop.add_signal_handler(signal.SIGINT, interrupt)
    loop.add_signal_handler(signal.SIGTERM, main.cancel)
    # The GPU first: a program that uses one spends little on its CPU graphs.
    for device in ("cuda", "cpu"):
        here = [subject for subject in subjects if subject.captured.target.device == device]
        launches = [each for each in kernels if each.site.target.device == device]
        if not (here or launches):
            continue
        preload = (PRELOAD if here else []) + (_KERNEL_PRELOAD if launches else [])
        with Pool(device, preload) as pool:
            services = Services.of(pool, journal, clock, progress)
            if launches:
                from tunesmith.coordinator.handwritten import tune_kernels

                await tune_kernels(launches, services, _KERNELS_SHARE if here else 1)
            if here:
                if device == "cuda":
                    await pool.spare_gpu_memory()
                await tune_subjects(here, services)


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
