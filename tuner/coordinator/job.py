"""A job from workload to result: its cluster, its signals, and how it ended."""

import asyncio
import os
import time
from contextlib import ExitStack
from dataclasses import asdict, replace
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
from tunesmith.pending.keeping import keep_definitions
from tunesmith.report.assemble import graph_reports
from tunesmith.report.progress import Progress
from tunesmith.report.result import Ending, Result
from tunesmith.report.spent import PoolUse, Spent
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
    with Job(settings) as job:
        if job.begin(workload):
            run_on_cluster(settings.ray, folder, job.tune, job.winds_down)
    return job.finish()


def preload_for(*, graphs: object, kernels: object) -> list[str]:
    return (PRELOAD if graphs else []) + (_KERNEL_PRELOAD if kernels else [])


def _untuned_kernels(workload: Workload, database: Database) -> "list[KernelSubject]":
    if not workload.kernels:
        return []
    if any(each.site.target.model.endswith(INTERPRETED) for each in workload.kernels):
        os.environ["TRITON_INTERPRET"] = "1"  # the script may have set it itself
    from tunesmith.coordinator.kernel_subject import untuned_kernels

    return untuned_kernels(workload, database)


class Job:
    """Once it has begun, an interrupt ends its `with` quietly, and shows in its result."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.progress = settings, Progress()
        self._running = ExitStack()
        self._ending: Ending = "nothing to do"
        self._has_begun = self._is_cut_off = False
        self._spent: Spent | None = None

    def __enter__(self) -> "Job":
        return self

    def begin(self, workload: Workload) -> bool:
        """Start the budget. False if there is nothing to tune."""
        self._started, self.clock = time.monotonic(), Clock(self.settings.budget)
        self.progress.begin()
        self.workload, database = workload, Database(self.settings.database, writable=True)
        self._database = database
        self.subjects = untuned_subjects(workload, database)
        self.kernels = _untuned_kernels(workload, database)
        if self.subjects or self.kernels:
            self.journal = Journal(database, workload.name, graphs_of(workload, database))
            self._has_begun = True
            # The search's matrices are small, and idle threads would spin on the builders' cores.
            self._running.enter_context(threadpool_limits(1, "blas"))
            self._running.enter_context(self.progress.shown(self.clock))
            self._running.enter_context(heartbeat(self.journal, self.progress))
        return self._has_begun

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool | None:
        self._running.close()
        if not self._has_begun:
            return None
        if kind is KeyboardInterrupt or (kind is None and self.clock.interrupted):
            self._ending = "interrupted"
        elif kind:
            self._ending = "failed"
        else:
            left = [*(s.unfinished for s in self.subjects), *(k.unfinished for k in self.kernels)]
            self._ending = "unfinished" if any(left) or self._is_cut_off else "finished"
        self._spent, seconds = self.progress.spent(), time.monotonic() - self._started
        self.journal.end(self._ending, seconds, asdict(self._spent), self.progress.to_json())
        return kind is KeyboardInterrupt

    def finish(self) -> Result:
        if not self.workload.values_are_made_up:  # what made them up settles its own misses
            keep_definitions(self.workload, self._database)
        graphs, trials = graph_reports(self._database, self.workload), self.progress.trials
        seconds = time.monotonic() - self._started
        return Result(self.workload.name, graphs, self._ending, trials, seconds, self._spent)

    def winds_down(self) -> bool:
        if not self.progress.trials or self.clock.interrupted:
            return False
        self.clock.interrupted = True
        self.progress.say("Confirming what was found. Ctrl-C again stops at once.")
        return True

    async def tune(self, early: Pool | None = None) -> None:
        """`early` was started on a guess, and is stopped if that was wrong."""
        try:
            async with asyncio.timeout_at(self.clock.cutoff):
                await self._tune_on_each_kind(early)
        except TimeoutError:
            self._is_cut_off = True
        finally:
            self.progress.stage = "stopping workers"

    async def _tune_on_each_kind(self, early: Pool | None) -> None:
        """A model that the cluster lacks is reported once the others have had their turn."""
        graphs = [each.captured.target for each in self.subjects]
        missing = []
        for target in one_of_each_kind([*graphs, *(each.site.target for each in self.kernels)]):
            try:
                await self._tune_on(target, early)
            except NoDevice as error:
                missing.append(str(error))
        if missing:
            raise NoDevice(" ".join(missing))

    async def _tune_on(self, target: Target, early: Pool | None) -> None:
        graphs = [each for each in self.subjects if each.captured.target.kind == target.kind]
        kernels = [each for each in self.kernels if each.site.target.kind == target.kind]
        preload = preload_for(graphs=graphs, kernels=kernels)
        if early and not early.serves(target, preload):
            early.stop()
            early = None
        started, progress = time.monotonic(), self.progress
        progress.stage = "starting workers"
        with early or Pool(target, preload, progress.say) as pool:
            await pool.ready()
            services = Services.of(pool, self.journal, self.clock, progress, self.settings.sampler)
            services = replace(services, values_are_made_up=self.workload.values_are_made_up)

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
