"""A job from workload to result: its cluster, its signals, and how it ended."""

import asyncio
import os
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from threadpoolctl import threadpool_limits

from tunesmith.capture.workload import Workload
from tunesmith.coordinator.clock import Clock
from tunesmith.coordinator.evidence import graphs_of, measure_ceilings
from tunesmith.coordinator.heartbeat import heartbeat
from tunesmith.coordinator.services import Services
from tunesmith.coordinator.session import run_on_cluster
from tunesmith.coordinator.settings import Settings
from tunesmith.coordinator.subject import Subject, untuned_subjects
from tunesmith.coordinator.tuning import tune_subjects
from tunesmith.report.assemble import graph_reports
from tunesmith.report.progress import Progress
from tunesmith.report.result import Ending, Result
from tunesmith.report.spent import PoolUse
from tunesmith.storage.database import Database
from tunesmith.storage.journal import Journal
from tunesmith.target import INTERPRETED, Target, one_of_each_kind
from tunesmith.workers.errors import NoDevice
from tunesmith.workers.pool import Pool

if TYPE_CHECKING:  # they import Triton, which a torch for the CPU lacks
    from tunesmith.coordinator.kernel_subject import KernelSubject

PRELOAD = ["tunesmith.graph.problem"]
_KERNEL_PRELOAD = ["tunesmith.compiler.triton_cache", "tunesmith.handwritten.repeats"]
_KERNELS_SHARE = 0.4  # of the budget, where there are graphs too


def run_job(workload: Workload, settings: Settings, folder: Path) -> Result:
    """Tune what has no finished plan. It needs the main thread, and a process without Ray."""
    started, clock, progress = time.monotonic(), Clock(settings.budget), Progress()
    database = Database(settings.database, writable=True)
    ending: Ending = "nothing to do"
    spent = None
    subjects, kernels = untuned_subjects(workload, database), _untuned_kernels(workload, database)
    if subjects or kernels:
        journal = Journal(database, workload.name, graphs_of(workload, database))
        job = _Job(workload, subjects, kernels, journal, clock, progress, settings)
        ending = "failed"
        try:
            ending = job.run(folder)
        finally:
            spent = progress.spent()
            journal.end(ending, time.monotonic() - started, asdict(spent), progress.to_json())
    graphs = graph_reports(database, workload)
    return Result(workload.name, graphs, ending, progress.trials, time.monotonic() - started, spent)


def _untuned_kernels(workload: Workload, database: Database) -> "list[KernelSubject]":
    if not workload.kernels:
        return []
    if any(each.site.target.model.endswith(INTERPRETED) for each in workload.kernels):
        os.environ["TRITON_INTERPRET"] = "1"  # the script may have set it itself
    from tunesmith.coordinator.kernel_subject import untuned_kernels

    return untuned_kernels(workload, database)


@dataclass(frozen=True)
class _Job:
    workload: Workload
    subjects: list[Subject]
    kernels: "list[KernelSubject]"
    journal: Journal
    clock: Clock
    progress: Progress
    settings: Settings

    def run(self, folder: Path) -> Ending:
        try:
            # The search's matrices are small, and idle threads would spin on the builders' cores.
            one_thread = threadpool_limits(1, "blas")
            beating = heartbeat(self.journal, self.progress)
            with one_thread, self.progress.shown(self.clock), beating:
                is_in_time = run_on_cluster(self.settings.ray, folder, self._tune, self._winds_down)
        except KeyboardInterrupt:
            return "interrupted"
        if self.clock.interrupted:
            return "interrupted"
        left = [each.unfinished for each in self.subjects] + [k.unfinished for k in self.kernels]
        return "unfinished" if any(left) or not is_in_time else "finished"

    def _winds_down(self) -> bool:
        if self.clock.interrupted or not self.progress.trials:
            return False
        self.clock.interrupted = True
        self.progress.say("Confirming what was found. Ctrl-C again stops at once.")
        return True

    async def _tune(self) -> bool:
        """False if the budget's cutoff ended it."""
        try:
            async with asyncio.timeout_at(self.clock.cutoff):
                await self._tune_on_each_kind()
        except TimeoutError:
            return False
        finally:
            self.progress.stage = "stopping workers"
        return True

    async def _tune_on_each_kind(self) -> None:
        """A model that the cluster lacks is reported once the others have had their turn."""
        graphs = [each.captured.target for each in self.subjects]
        missing = []
        for target in one_of_each_kind([*graphs, *(each.site.target for each in self.kernels)]):
            try:
                await self._tune_on(target)
            except NoDevice as error:
                missing.append(str(error))
        if missing:
            raise NoDevice(" ".join(missing))

    async def _tune_on(self, target: Target) -> None:
        graphs = [each for each in self.subjects if each.captured.target.kind == target.kind]
        kernels = [each for each in self.kernels if each.site.target.kind == target.kind]
        preload = (PRELOAD if graphs else []) + (_KERNEL_PRELOAD if kernels else [])
        started, progress = time.monotonic(), self.progress
        progress.stage = "starting workers"
        with Pool(target, preload, progress.say) as pool:
            await pool.ready()
            services = Services.of(pool, self.journal, self.clock, progress, self.settings.sampler)

            def use() -> PoolUse:
                up = time.monotonic() - started
                return PoolUse(target.device, pool.builders, pool.devices, up, pool.spent())

            with progress.watching(use):
                await self._tune_with(services, target, graphs, kernels)

    async def _tune_with(
        self,
        services: Services,
        target: Target,
        graphs: list[Subject],
        kernels: "list[KernelSubject]",
    ) -> None:
        pool, progress = services.pool, self.progress
        if kernels:
            from tunesmith.coordinator.handwritten import tune_kernels

            await tune_kernels(kernels, services, _KERNELS_SHARE if graphs else 1)
        if graphs:
            if target.device == "cuda":
                await pool.spare_gpu_memory()
            await tune_subjects(graphs, services)
        trials = -1
        while self._may_reopen(kernels) and progress.trials > trials:
            trials, kernels = progress.trials, self._reopened_kernels(target)
            await tune_kernels(kernels, services)
        await measure_ceilings(graphs, services)

    def _may_reopen(self, kernels: "list[KernelSubject]") -> bool:
        """Graphs, or confirmation, may have needed little of the time that was kept for them."""
        return self.clock.has_time_for_more and any(each.unfinished for each in kernels)

    def _reopened_kernels(self, target: Target) -> "list[KernelSubject]":
        self.kernels[:] = _untuned_kernels(self.workload, self.journal.database)
        return [each for each in self.kernels if each.site.target.kind == target.kind]
