"""A profile from workload to report: its cluster, its pools and its record."""

import time
from functools import partial
from pathlib import Path

from tunesmith.capture.workload import Identity, Workload
from tunesmith.coordinator.heartbeat import heartbeat
from tunesmith.coordinator.job import PRELOAD
from tunesmith.coordinator.session import run_on_cluster
from tunesmith.coordinator.settings import Settings
from tunesmith.profile.graph import profile_graph
from tunesmith.report.profile import GraphProfile, Profile
from tunesmith.report.progress import Progress
from tunesmith.storage.database import Database
from tunesmith.storage.journal import Journal
from tunesmith.target import one_of_each_kind
from tunesmith.workers.pool import Pool


def run_profile(workload: Workload, settings: Settings, folder: Path) -> Profile:
    """It needs the main thread, and a process without Ray."""
    measured: dict[Identity, GraphProfile] = {}
    if any(captured.graph for captured in workload.graphs):
        started, ending = time.monotonic(), "failed"
        journal = Journal(Database(settings.database, writable=True), workload.name)
        try:
            with heartbeat(journal, progress := Progress()):
                work = partial(_profile, workload, journal, progress)
                measured = run_on_cluster(settings.ray, folder, work)
            ending = "profiled"
        except KeyboardInterrupt:
            ending = "interrupted"
            raise
        finally:
            journal.end(ending, time.monotonic() - started)
    graphs = [measured.get(each.identity) or GraphProfile.untimed(each) for each in workload.graphs]
    return Profile(workload.name, graphs)


async def _profile(
    workload: Workload, journal: Journal, progress: Progress
) -> dict[Identity, GraphProfile]:
    progress.stage = "profiling"
    measured = {}
    graphs = [each for each in workload.graphs if each.graph]
    for target in one_of_each_kind(each.target for each in graphs):
        with Pool(target, PRELOAD, progress.say) as pool:
            await pool.spare_gpu_memory()
            for captured in (each for each in graphs if each.target.kind == target.kind):
                progress.say(f"profiling {captured.name}")
                measured[captured.identity] = await profile_graph(captured, pool, journal)
    return measured
