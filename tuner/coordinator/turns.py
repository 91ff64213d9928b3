"""Deciding many tasks: seats on the devices go to those with the most time left to gain."""

import asyncio
import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterable, Mapping
from typing import Any

from tunesmith.coordinator.decide import decide, was_cut_short
from tunesmith.coordinator.leases import POLL_SECONDS
from tunesmith.coordinator.services import Services
from tunesmith.coordinator.stake import Stake
from tunesmith.coordinator.task import Task
from tunesmith.report.units import gain
from tunesmith.search.branch import FIRST_GAIN
from tunesmith.storage.records import DecisionRecord
from tunesmith.workers.contest import contest
from tunesmith.workers.pool import Pool

Identity = tuple[str, str]
Decisions = dict[Identity, DecisionRecord | None]

_LEAST_SECONDS = 1e-9  # a graph may have been compiled and never called
_SEATS_SECONDS = 0.25  # between looks for new seats
_MOST_PEERS = 24  # on one seat; each holds its inputs


async def decide_all(
    weighted: Iterable[tuple[Task, float]],
    services: Services,
    runs: Mapping[Identity, float] | None = None,
) -> Decisions:
    """Each task comes with the seconds that the program spends in it. Equal tasks merge."""
    tasks: dict[Identity, Task] = {}
    stakes: dict[Identity, Stake] = {}
    for task, seconds in weighted:
        tasks.setdefault(key := task.identity, task)
        stakes.setdefault(key, Stake(_LEAST_SECONDS, (runs or {}).get(key))).seconds += seconds
    services.progress.begin_search(len(tasks))
    queue = _Queue(tasks, stakes, services)
    try:
        await _one_for_each_seat(queue.serve, services.pool)
    finally:
        services.pool.build_deadline = math.inf
    return queue.decisions


async def _one_for_each_seat(serve: Callable[[], Coroutine[Any, Any, None]], pool: Pool) -> None:
    """Until all have ended. Devices may join meanwhile."""
    async with asyncio.TaskGroup() as group:
        serving = {group.create_task(serve())}
        while serving:
            serving |= {group.create_task(serve()) for _ in range(pool.seats - len(serving))}
            _, serving = await asyncio.wait(serving, timeout=_SEATS_SECONDS)


class _Queue:
    """Tasks that can run each other's binaries wait, and are seated, together."""

    def __init__(
        self, tasks: dict[Identity, Task], stakes: dict[Identity, Stake], services: Services
    ) -> None:
        self.decisions: Decisions = dict.fromkeys(tasks)
        self._tasks, self._stakes, self._services = tasks, stakes, services
        self._waiting: list[tuple[float, int, list[Identity]]] = []
        self._elsewhere: list[list[Identity]] = []  # leased to other jobs
        self._arrivals = itertools.count()
        peers: dict[object, list[Identity]] = defaultdict(list)
        for key, task in tasks.items():
            peers[(task.target.key, task.binaries) if task.binaries else key].append(key)
            if math.isfinite(services.clock.budget):  # with no end, every task gets its turn
                stakes[key].best_waiting = self._best_waiting
        for keys in peers.values():
            for first in range(0, len(keys), _MOST_PEERS):
                self._wait(keys[first : first + _MOST_PEERS])

    async def serve(self) -> None:
        services = self._services
        while self._waiting or self._elsewhere:
            if not self._waiting:
                await self._ask_again()
                continue
            *_, keys = heapq.heappop(self._waiting)
            with services.leases.of_free([self._tasks[key].lease for key in keys]) as held:
                # With no time left, `decide` only reads what is stored.
                ours = [k for k in keys if self._tasks[k].lease in held or not services.may_search]
                if theirs := [key for key in keys if key not in ours]:
                    self._elsewhere.append(theirs)
                if ours:
                    await self._take_turn(ours)

    async def _ask_again(self) -> None:
        """Other jobs may have decided them by then, or have died."""
        self._services.progress.say_once("Waiting for tasks that another job is tuning.")
        await asyncio.sleep(POLL_SECONDS)
        while self._elsewhere:
            self._wait(self._elsewhere.pop())

    async def _take_turn(self, keys: list[Identity]) -> None:
        services = self._services
        tasks, before = [self._tasks[key] for key in keys], services.progress.trials
        async with contest(services.pool, tasks[0].problem) as seat:
            made = await together(
                decide(task, services, self._stakes[key], beside=seat)
                for key, task in zip(keys, tasks, strict=True)
            )
        has_time = services.clock.search_seconds_left and services.progress.trials > before
        again = []
        for key, new in zip(keys, made, strict=True):
            decision = self.decisions[key] = new or self.decisions[key]
            if has_time and was_cut_short(decision):
                again.append(key)
            else:
                found = gain(decision.stock_seconds, decision.seconds) if decision else None
                services.progress.end_task(found)
        if again:
            self._wait(again)

    def _wait(self, keys: list[Identity]) -> None:
        stakes = [self._stakes[key] for key in keys]
        bid = max(FIRST_GAIN * each.seconds if each.bid is None else each.bid for each in stakes)
        heapq.heappush(self._waiting, (-bid, next(self._arrivals), keys))

    def _best_waiting(self) -> float:
        return -self._waiting[0][0] if self._waiting else 0.0


async def together[T](work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Like gather, but one failure cancels the rest."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(item) for item in work]
    return [task.result() for task in tasks]
