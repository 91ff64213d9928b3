"""A job from workload to result: its cluster, its signals, and how it ended."""

import asyncio
import signal
import time
from pathlib import Path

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
from tunesmith.workers.cluster import cluster
from tunesmith.workers.pool import Pool

PRELOAD = ["tunesmith.graph.problem"]


def run_job(workload: Workload, settings: Settings, folder: Path) -> Result:
    """Tune what has no finished plan. It needs the main thread, and a process without Ray."""
    started = time.monotonic()
    database = Database(settings.database, writable=True)
    progress = Progress()
    ending: Ending = "nothing to do"
    if subjects := untuned_subjects(workload, database):
        journal = Journal(database, workload.name)
        ending = "failed"
        try:
            ending = _run(subjects, journal, progress, settings, folder)
        finally:
            journal.end(ending, time.monotonic() - started)
    graphs = graph_reports(database, workload)
    return Result(workload.name, graphs, ending, progress.trials, time.monotonic() - started)


def _run(
    subjects: list[Subject], journal: Journal, progress: Progress, settings: Settings, folder: Path
) -> Ending:
    clock = Clock(settings.budget)
    try:
        with progress.shown(clock), cluster(settings.ray, folder):
            asyncio.run(_tune(subjects, journal, clock, progress))
    except (asyncio.CancelledError, KeyboardInterrupt):
        return "interrupted"
    except ExceptionGroup as group:
        raise _first(group) from None
    if clock.interrupted:
        return "interrupted"
    return "unfinished" if any(subject.unfinished for subject in subjects) else "finished"


async def _tune(
    subjects: list[Subject], journal: Journal, clock: Clock, progress: Progress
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
        if here := [subject for subject in subjects if subject.captured.target.device == device]:
            with Pool(device, PRELOAD) as pool:
                if device == "cuda":
                    await pool.spare_gpu_memory()
                await tune_subjects(here, Services(pool, journal, clock, progress))


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
