"""What a job stores only for people to read: its graphs, generated code, and ceilings."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from tunesmith.capture.portions import portions
from tunesmith.capture.workload import Workload
from tunesmith.coordinator.services import Services
from tunesmith.coordinator.subject import Subject
from tunesmith.coordinator.task import Task
from tunesmith.graph.problem import GraphProblem
from tunesmith.profile.ceilings import ceiling
from tunesmith.space.variant import STOCK, Variant
from tunesmith.storage.database import Database
from tunesmith.storage.records import DecisionRecord
from tunesmith.workers.errors import TrialError

_CEILING_SECONDS = 3.0  # ample for one; the cutoff would make a finished run look unfinished


def graphs_of(workload: Workload, database: Database) -> list[dict[str, Any]]:
    """Where each one's plan is stored, and how often it ran."""
    calls: Counter[tuple[str, str, str]] = Counter()
    for graph in workload.graphs:
        for part in (portion.captured for portion in portions(graph, database)):
            calls[part.key, part.target.key, part.name] += part.calls
    for launch in workload.kernels:
        calls[launch.site.plan_key, launch.site.target.key, launch.site.name] += launch.calls
    return [
        {"graph_key": key, "target_key": target, "label": label, "calls": count}
        for (key, target, label), count in calls.items()
    ]


async def keep_listing(decision: DecisionRecord, task: Task, services: Services) -> None:
    """A kernel's variants differ only in their launch, which the decision shows."""
    winner = Variant.from_json(decision.variant)
    if winner == STOCK or not isinstance(task.problem, GraphProblem):
        return
    with suppress(TrialError):  # both have just been built, so this compiles nothing
        stock = (await services.pool.build(task.problem.baseline)).build.listing
        theirs = (await services.pool.build(task.candidate(winner))).build.listing
        if stock and theirs:
            services.journal.add_listing(decision, stock, theirs)


async def measure_ceilings(subjects: Iterable[Subject], services: Services) -> None:
    """Once for a database, with time that tuning has left."""
    wanted = {(each.captured.target, name) for each in subjects for name in each.ceilings}
    for target, name in wanted:
        if services.clock.seconds_left > _CEILING_SECONDS:
            with suppress(TrialError):
                await ceiling(name, target, services.pool, services.journal)
