"""A job from workload to result."""

import asyncio
import signal
import time
from collections.abc import Coroutine, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from tunesmith.capture.workload import Workload
from tunesmith.coordinator.clock import Clock
from tunesmith.coordinator.confirm import Proposal, confirm
from tunesmith.coordinator.decide import decide
from tunesmith.coordinator.layers import Layer, layers_of
from tunesmith.coordinator.services import Services
from tunesmith.coordinator.settings import Settings
from tunesmith.coordinator.subject import Subject
from tunesmith.coordinator.task import Task, Use
from tunesmith.report.assemble import graph_reports
from tunesmith.report.progress import Progress
from tunesmith.report.result import Ending, Result
from tunesmith.report.units import gain
from tunesmith.space.variant import STOCK, Variant
from tunesmith.storage import queries
from tunesmith.storage.database import Database
from tunesmith.storage.journal import Journal
from tunesmith.storage.records import DecisionRecord
from tunesmith.workers.cluster import cluster
from tunesmith.workers.errors import TrialError
from tunesmith.workers.pool import Pool

T = TypeVar("T")

_PRELOAD = ["tunesmith.graph.problem"]


def run_job(workload: Workload, settings: Settings, folder: Path) -> Result:
    """Tune what has no finished plan. It needs the main thread, and a process without Ray."""
    started = time.monotonic()
    database = Database(settings.database, writable=True)
    subjects = [
        Subject(c, c.graph, workload.rules, queries.current_plan(database, *c.identity))
        for c in workload.graphs
        if c.graph
    ]
    subjects = [subject for subject in subjects if not subject.is_tuned]
    progress = Progress()
    ending: Ending = "nothing to do"
    if subjects:
        journal = Journal(database, workload.name)
        ending = "failed"
        try:
            ending = _Job(subjects, journal, Clock(settings.budget), progress).run(settings, folder)
        finally:
            journal.end(ending, time.monotonic() - started)
    graphs = graph_reports(database, workload)
    return Result(workload.name, graphs, ending, progress.trials, time.monotonic() - started)


class _Job:
    def __init__(
        self, subjects: list[Subject], journal: Journal, clock: Clock, progress: Progress
    ) -> None:
        self._subjects = subjects
        self._journal = journal
        self._clock = clock
        self._progress = progress

    def run(self, settings: Settings, folder: Path) -> Ending:
        for subject in self._subjects:
            self._journal.add_target(subject.captured.target.key, subject.captured.target.to_json())
            if not layers_of(subject):
                subject.publish(self._journal, last=True)
        if busy := [subject for subject in self._subjects if layers_of(subject)]:
            try:
                with self._progress.shown(self._clock), cluster(settings.ray, folder):
                    asyncio.run(self._tune(busy))
            except (asyncio.CancelledError, KeyboardInterrupt):
                return "interrupted"
            except ExceptionGroup as group:
                raise _first(group) from None
        if self._clock.interrupted:
            return "interrupted"
        return "unfinished" if any(subject.unfinished for subject in busy) else "finished"

    async def _tune(self, subjects: list[Subject]) -> None:
        loop, main = asyncio.get_running_loop(), asyncio.current_task()
        assert main

        def interrupt() -> None:
            if self._clock.interrupted:
                main.cancel()
            else:
                self._clock.interrupted = True
                self._progress.say("Confirming what was found. Ctrl-C again stops at once.")

        loop.add_signal_handler(signal.SIGINT, interrupt)
        loop.add_signal_handler(signal.SIGTERM, main.cancel)
        # The GPU first: a program that uses one spends little on its CPU graphs.
        devices = sorted({subject.captured.target.device for subject in subjects}, reverse=True)
        for device in devices:
            here = [subject for subject in subjects if subject.captured.target.device == device]
            with Pool(device, _PRELOAD) as pool:
                services = Services(pool, self._journal, self._clock, self._progress)
                depth = max(len(layers_of(subject)) for subject in here)
                for level in range(depth):
                    active = [subject for subject in here if level < len(layers_of(subject))]
                    await self._tune_layer(active, level, depth - level, services)

    async def _tune_layer(
        self, subjects: list[Subject], level: int, layers_left: int, services: Services
    ) -> None:
        self._progress.stage = "surveying"
        uses = await _all(self._uses(s, layers_of(s)[level], services.pool) for s in subjects)
        tasks: dict[tuple[str, str], Task] = {}
        weights: dict[tuple[str, str], float] = {}
        for subject, found in zip(subjects, uses, strict=True):
            for use in found:
                identity = use.task.identity
                tasks.setdefault(identity, use.task)
                weights[identity] = weights.get(identity, 0) + subject.captured.calls * use.seconds
        order = sorted(tasks, key=weights.__getitem__, reverse=True)
        self._clock.begin_layer(layers_left)
        self._progress.begin_search(len(order))
        decided = await _all(self._decide(tasks[identity], services) for identity in order)
        decisions = dict(zip(order, decided, strict=True))
        self._progress.stage = "confirming"

        async def finish(subject: Subject, found: list[Use]) -> None:
            proposed = [_propose(subject, use, decisions[use.task.identity]) for use in found]
            await confirm(subject, [proposal for proposal in proposed if proposal], services)
            subject.publish(self._journal, last=level + 1 == len(layers_of(subject)))

        await _all(finish(*pair) for pair in zip(subjects, uses, strict=True))

    async def _uses(self, subject: Subject, layer: Layer, pool: Pool) -> list[Use]:
        if not self._clock.seconds_left:
            subject.unfinished = True
            return []
        try:
            return await layer(pool, subject)
        except TrialError as error:
            subject.unfinished = True
            subject.remark(f"a worker cannot run it: {error}")
            return []

    async def _decide(self, task: Task, services: Services) -> DecisionRecord | None:
        decision = await decide(task, services)
        self._progress.end_task(
            gain(decision.stock_seconds, decision.seconds) if decision else None
        )
        return decision


def _propose(subject: Subject, use: Use, decision: DecisionRecord | None) -> Proposal | None:
    """Note the decision at its site, and return it if it would change the plan."""
    subject.unfinished |= decision is None or decision.searched is None
    if decision is None:
        subject.explain([use.site_key], "not reached: tune again to go on")
        return None
    site = subject.sites[use.site_key]
    subject.sites[use.site_key] = replace(site, decision_id=decision.id, note=None)
    variant = Variant.from_json(decision.variant)
    if variant in (STOCK, subject.plan.choices.get(use.site_key)):
        return None
    saving = use.occurrences * ((decision.stock_seconds or 0) - (decision.seconds or 0))
    return Proposal(use.site_key, variant, saving, decision.stock_is_wrong)


async def _all(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Like gather, but one failure cancels the rest."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(item) for item in work]
    return [task.result() for task in tasks]


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
