"""Deciding many tasks at once."""

import asyncio
from collections import defaultdict
from collections.abc import Coroutine, Iterable
from typing import Any, TypeVar

from tunesmith.coordinator.decide import decide, was_cut_short
from tunesmith.coordinator.services import Services
from tunesmith.coordinator.task import Task
from tunesmith.report.units import gain
from tunesmith.storage.records import DecisionRecord

T = TypeVar("T")
Decisions = dict[tuple[str, str], DecisionRecord | None]  # by task identity

_LEAST_WEIGHT = 1e-9  # seconds; a graph may have been compiled and never called


async def decide_all(weighted: Iterable[tuple[Task, float]], services: Services) -> Decisions:
    """Equal tasks merge, and those that the program spends most time in go first."""
    tasks: dict[tuple[str, str], Task] = {}
    seconds: dict[tuple[str, str], float] = defaultdict(float)
    for task, weight in weighted:
        tasks.setdefault(task.identity, task)
        seconds[task.identity] += weight
    waiting = sorted(tasks, key=seconds.__getitem__, reverse=True)
    services.progress.begin_search(len(waiting))
    decisions: Decisions = {}
    # Each gets a turn by its weight, so that none starves. Those cut short share what is left.
    for is_last in (False, True):
        shares = _shares([seconds[key] for key in waiting], services.pool.seats)
        turns = zip(waiting, shares, strict=True)
        made = await together(_turn(tasks[key], share, services, is_last) for key, share in turns)
        decisions |= {
            key: new or decisions.get(key) for key, new in zip(waiting, made, strict=True)
        }
        waiting = [key for key in waiting if was_cut_short(decisions[key])]
    return decisions


def _shares(weights: list[float], at_once: int) -> list[float]:
    """Of the time that is left as each task starts."""
    weights = [weight + _LEAST_WEIGHT for weight in weights]
    return [min(1.0, at_once * weight / sum(weights[at:])) for at, weight in enumerate(weights)]


async def _turn(
    task: Task, share: float, services: Services, is_last: bool
) -> DecisionRecord | None:
    decision = await decide(task, services, share=share)
    if is_last or not was_cut_short(decision):
        services.progress.end_task(
            gain(decision.stock_seconds, decision.seconds) if decision else None
        )
    return decision


async def together(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Like gather, but one failure cancels the rest."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(item) for item in work]
    return [task.result() for task in tasks]
