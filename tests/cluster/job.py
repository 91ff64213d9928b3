"""A job of simulated trials, with the real search, finals, leases, journal and pool."""

import itertools
import sys
import time
from dataclasses import dataclass
from math import inf
from pathlib import Path

from tests.cluster.simulated import Replayed, ReplayedProblem, SimulatedTarget
from tunesmith.coordinator.clock import Clock
from tunesmith.coordinator.heartbeat import heartbeat
from tunesmith.coordinator.services import Services
from tunesmith.coordinator.session import run_on_cluster
from tunesmith.coordinator.task import Task
from tunesmith.coordinator.turns import decide_all
from tunesmith.errors import TunesmithError, explained
from tunesmith.report.progress import Progress
from tunesmith.space.space import Branch, Space
from tunesmith.space.variant import LAUNCH, STOCK
from tunesmith.storage import queries
from tunesmith.storage.database import Database
from tunesmith.storage.journal import Journal
from tunesmith.storage.records import PlanRecord, SiteRecord, TaskRecord
from tunesmith.workers import roster, worker
from tunesmith.workers.pool import Pool

SITES, BLOCKS = 6, tuple(range(5))  # of a graph, and of each site's space
_SPACE = Space((Branch(LAUNCH, {"BLOCK": BLOCKS}),))
_STOCK_SECONDS, _COMPILE_SECONDS = 2e-4, 0.03


def best_block(site):
    return site % len(BLOCKS)


@dataclass(frozen=True)
class Job:
    """It tunes one graph after another, until its `last` file says how many there are."""

    name: str
    target: SimulatedTarget
    database: str
    folder: Path

    @property
    def last(self):
        return self.folder / f"{self.name}.last"

    @property
    def log(self):
        return self.folder / f"{self.name}.log"

    def run(self):
        worker._BEAT_SECONDS = 2.0  # so that a hang costs 8 s, and not 40
        roster._LOOKS_BEFORE_SAYING = 5
        with self.log.open("a", buffering=1) as sys.stderr:
            try:
                with explained():
                    self._run()
            except TunesmithError as error:
                print(error, file=sys.stderr)
                raise SystemExit(error.exit_code) from None

    def _run(self):
        started, progress = time.monotonic(), Progress()
        journal = Journal(Database(self.database, writable=True), self.name)
        with heartbeat(journal, progress):
            run_on_cluster("auto", self.folder, lambda: self._tune(journal, progress))
        journal.end("finished", time.monotonic() - started, None, progress.to_json())

    async def _tune(self, journal, progress):
        with Pool(self.target) as pool:
            await pool.ready()
            services = Services.of(pool, journal, Clock(inf), progress)
            for number in itertools.count():
                if self.last.exists() and number >= int(self.last.read_text()):
                    return
                graph = f"{self.name} graph {number}"
                if not queries.current_plan(journal.database, self.target.key, graph):
                    await self._tune_graph(graph, services)

    async def _tune_graph(self, graph, services):
        tasks = [self._task(graph, site) for site in range(SITES)]
        decided = await decide_all([(task, 1.0) for task in tasks], services)
        decisions = {task.record.label: decided[task.identity] for task in tasks}
        plan = PlanRecord(graph, graph, {site: each.variant for site, each in decisions.items()})
        sites = [SiteRecord(site, site, 1, each.id) for site, each in decisions.items()]
        services.journal.publish(self.target, plan, sites)

    def _task(self, graph, site):
        stock = Replayed("stock", (_STOCK_SECONDS,))

        def candidate(variant):
            if variant == STOCK:
                return stock
            distance = abs(variant.params["BLOCK"] - best_block(site))
            seconds = _STOCK_SECONDS * (0.5 + 0.05 * distance)
            return Replayed(str(variant.params), (seconds,), _COMPILE_SECONDS)

        record = TaskRecord(f"{graph} site {site}", "kernel", str(site), {})
        problem = ReplayedProblem(self.target.device, stock)
        return Task(record, self.target, _SPACE, problem, candidate, required=tuple(_SPACE))
