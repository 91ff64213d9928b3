"""Deciding one task: screen what the search proposes, then let the best challenge the incumbent."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from tunesmith.coordinator.services import Services
from tunesmith.coordinator.task import Task, excess_memory, trial_record
from tunesmith.search.study import Search
from tunesmith.space.variant import STOCK, Variant
from tunesmith.storage import queries
from tunesmith.storage.records import DecisionRecord, TrialRecord
from tunesmith.workers.contest import Contest, contest
from tunesmith.workers.errors import TrialError

_FINALISTS = 3
_NEAR_BEST = 1.15  # a screen is off by less than this nine times in ten


async def decide(task: Task, services: Services) -> DecisionRecord | None:
    """The task's decision, from an earlier run if it has one. None if time ran out first."""
    journal = services.journal
    task_id = journal.add_task(task.target, task.record)
    earlier = queries.current_decision(journal.database, task_id)
    if earlier and earlier.searched == task.space.key:
        return earlier
    if earlier and not _variants([earlier], task):
        earlier = None
    async with contest(services.pool, task.problem) as seated:
        if not services.clock.may_search:
            return earlier
        try:
            await seated.open()
        except TrialError as error:
            services.record(
                task_id, TrialRecord("screen", STOCK.to_json(), error.status, str(error))
            )
            searched = task.space.key if error.is_final else None
            note = f"skipped: stock cannot be checked here: {error}"
            return journal.add_decision(
                DecisionRecord(task_id, STOCK.to_json(), searched, note=note)
            )
        search = _resumed_search(task, task_id, services)
        searched = (
            task.space.key if await _screen(task, task_id, search, seated, services) else None
        )
        decision = await _final(task, task_id, search, earlier, seated, services)
        return journal.add_decision(replace(decision, searched=searched))


def _variants(records: Sequence[DecisionRecord | TrialRecord], task: Task) -> dict[Variant, int]:
    """The stored variants that are in the task's space, each with its last place in `records`."""
    found = {}
    for place, record in enumerate(records):
        with suppress(ValueError):
            if (variant := Variant.from_json(record.variant)) in task.space:
                found[variant] = place
    return found


def _resumed_search(task: Task, task_id: int, services: Services) -> Search:
    database = services.journal.database
    trials = queries.trials_of(database, task_id)
    history = {variant: _ratio(trials[at]) for variant, at in _variants(trials, task).items()}
    # What won on other devices and versions is likely to be good here.
    winners = _variants(queries.decisions_on_any_target(database, task.record.key), task)
    return Search(task.space, history, list(winners))


def _ratio(trial: TrialRecord) -> float | None:
    if not (trial.seconds and trial.stock_seconds):
        return None
    # Of near equals, prefer one that the whole graph cannot drop for its memory.
    return trial.seconds / trial.stock_seconds * (_NEAR_BEST if excess_memory(trial) else 1)


async def _screen(
    task: Task, task_id: int, search: Search, seated: Contest, services: Services
) -> bool:
    """Whether the search came to its own end."""

    async def trial(variant: Variant) -> None:
        record = trial_record(
            "screen", variant.to_json(), await seated.screen(task.candidate(variant))
        )
        services.record(task_id, record)
        search.tell(variant, _ratio(record))

    running: set[asyncio.Task[None]] = set()
    may_start = not services.clock.interrupted  # one round, now that the baseline is paid for
    async with asyncio.TaskGroup() as group:
        while True:
            while may_start and len(running) < services.pool.builders:
                if (variant := search.ask()) is None:
                    break
                running.add(group.create_task(trial(variant)))
            if not running:
                return search.is_finished
            _, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            may_start = services.clock.may_search


async def _final(
    task: Task,
    task_id: int,
    search: Search,
    earlier: DecisionRecord | None,
    seated: Contest,
    services: Services,
) -> DecisionRecord:
    fault, stock_seconds = seated.baseline.fault, seated.baseline.seconds
    decision = earlier or DecisionRecord(
        task_id,
        STOCK.to_json(),
        seconds=stock_seconds,
        stock_seconds=stock_seconds,
        stock_is_wrong=bool(fault),
        note=fault and f"stock is wrong: {fault}",
    )
    best = None  # of the finalists that have passed their check
    for variant, ratio in search.ranking()[:_FINALISTS]:
        incumbent = Variant.from_json(decision.variant)
        hopeless = ratio > _NEAR_BEST * (best or ratio) or (ratio > _NEAR_BEST and not fault)
        if hopeless or (best and not services.clock.seconds_left):
            break
        if variant == incumbent:
            best = best or ratio
            continue
        outcome = await seated.duel(task.candidate(variant), task.candidate(incumbent))
        trial = trial_record("final", variant.to_json(), outcome)
        trial_id = services.record(task_id, trial)
        if outcome.status != "ok" or (best and incumbent != STOCK and excess_memory(trial)):
            continue
        best = best or ratio
        if outcome.beats_incumbent or (fault and incumbent == STOCK):
            decision = replace(
                decision,
                variant=variant.to_json(),
                trial_id=trial_id,
                seconds=outcome.seconds,
                stock_seconds=outcome.baseline_seconds,
            )
    return decision
