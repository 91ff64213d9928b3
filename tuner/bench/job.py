"""A run of a suite, from its file to its rows in the database."""

import asyncio
import subprocess
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunesmith.bench.captured import captured_calls
from tunesmith.bench.cases import Case, Shape, cases_of, points_of
from tunesmith.bench.defaults import LIMIT, PASSES
from tunesmith.bench.lineup import Lineup
from tunesmith.bench.problem import CaseProblem
from tunesmith.bench.suite import Suite
from tunesmith.capture.workload import Workload
from tunesmith.coordinator.session import run_on_cluster
from tunesmith.coordinator.settings import Settings
from tunesmith.profile.ceilings import ceiling
from tunesmith.report.progress import Progress
from tunesmith.report.units import counted
from tunesmith.storage.benchmarks import BenchmarkLog
from tunesmith.storage.ceilings import ceilings_of
from tunesmith.storage.database import Database
from tunesmith.storage.journal import Journal
from tunesmith.target import Target
from tunesmith.workers.errors import TrialError
from tunesmith.workers.pool import Pool

PRELOAD = ["tunesmith.graph.problem", "tunesmith.bench.problem", "tunesmith.workers.laps"]
_GROUP = 32  # cases that are compiled together and then timed, so that a long run reports early
_MORE_PASSES = 2  # times those asked for, while a case is noisy


@dataclass(frozen=True)
class Request:
    suite: Suite
    target: Target
    label: str | None = None
    shapes: Path | None = None
    only: Sequence[str] = ()
    passes: int = PASSES
    limit: float = LIMIT  # seconds, for one compile or one call


class BenchmarkRun:
    """Raises TunesmithError for a bad grid or shapes file, before anything is started."""

    def __init__(self, request: Request, settings: Settings) -> None:
        self._request, self._settings = request, settings
        self._database = Database(settings.database, writable=True)
        self._say = Progress().say
        self._ceilings = ceilings_of(self._database, request.target.key)
        self._shapes: list[Sequence[Shape]] = [
            points_of(each, request.shapes) if each.inputs else []
            for each in request.suite.benchmarks
        ]
        self.log: BenchmarkLog | None = None  # once its cases are known
        if all(self._shapes):
            self._cases()

    def run(self, workload: Workload | None, folder: Path) -> None:
        """It needs the main thread. A signal is raised as KeyboardInterrupt."""

        async def work() -> None:
            with Pool(self._request.target, PRELOAD, self._say) as pool:
                await self.run_on(pool, workload)

        run_on_cluster(self._settings.ray, folder, work)

    async def run_on(self, pool: Pool, workload: Workload | None = None) -> None:
        suite, target = self._request.suite, self._request.target
        started, ending = time.monotonic(), "failed"
        await pool.spare_gpu_memory()
        await pool.ready()
        for place, benchmark in enumerate(suite.benchmarks):
            if workload and not benchmark.inputs:
                self._shapes[place] = await captured_calls(benchmark, workload, target, pool)
        cases, commit = self._cases(), _commit(suite.path.parent)
        self.log = BenchmarkLog(self._database, suite.path.stem, self._request.label, commit)
        try:
            for first in range(0, len(cases), _GROUP):
                group = cases[first : first + _GROUP]
                self._say(f"compiling {first + 1} to {first + len(group)} of {len(cases)} cases")
                await self._measure(group, pool)
            ending = "finished"
        except asyncio.CancelledError:
            ending = "interrupted"
            raise
        finally:
            self.log.end(ending, time.monotonic() - started)

    def _cases(self) -> list[Case]:
        return cases_of(self._request.suite, self._shapes, self._request.only)

    async def _measure(self, cases: Sequence[Case], pool: Pool) -> None:
        """A stage at a time, since builders run what they compile, and would disturb a timing."""
        request = self._request
        problems = (CaseProblem(case, request.target, self._settings.database) for case in cases)
        lineups = [Lineup(problem, pool, request.limit) for problem in problems]
        await self._each(lineups, Lineup.build)
        await self._each(lineups, Lineup.check)
        await self._find_ceilings({name for each in lineups for name in each.demands}, pool)
        self._say(f"timing {counted(len(cases), 'case')}")
        for _ in range(request.passes):
            await self._each(lineups, Lineup.time)
        for _ in range(_MORE_PASSES * request.passes):
            if lineups := [each for each in lineups if each.is_noisy]:
                await self._each(lineups, Lineup.time)

    async def _each(
        self, lineups: Sequence[Lineup], stage: Callable[[Lineup], Coroutine[Any, Any, None]]
    ) -> None:
        assert self.log
        try:
            async with asyncio.TaskGroup() as group:
                for lineup in lineups:
                    group.create_task(stage(lineup))
        finally:
            # Between stages, so that the database takes no core from what is being timed.
            rows = [row for lineup in lineups for row in lineup.rows(self._ceilings)]
            self.log.put(self._request.target, rows)

    async def _find_ceilings(self, names: set[str], pool: Pool) -> None:
        if missing := sorted(names - self._ceilings.keys()):
            started, journal = (
                time.monotonic(),
                Journal(self._database, self._request.suite.path.name),
            )
            try:
                for name in missing:
                    with suppress(TrialError):  # its cases then have no roofline
                        self._ceilings[name] = await ceiling(
                            name, self._request.target, pool, journal
                        )
            finally:
                journal.end("profiled", time.monotonic() - started)


def _commit(folder: Path) -> str | None:
    """With "-dirty" if tracked files have changed since."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return (
            subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout.strip()
            or None
        )
    except OSError:
        return None
