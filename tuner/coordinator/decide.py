"""Deciding one task: screen what the search proposes, then let the best challenge the incumbent."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from tunesmith.coordinator.services import Services
from tunesmith.coordinator.task import Task, excess_memory, trial_record
from tunesmith.search.completing import Completed, CompletingSearch
from tunesmith.search.nested import NestedSearch, Screen
from tunesmith.search.study import Search
from tunesmith.space.variant import LAUNCH, STOCK, STRUCTURE, Variant
from tunesmith.storage import queries
from tunesmith.storage.database import Database
from tunesmith.storage.records import DecisionRecord, TrialRecord
from tunesmith.workers.contest import Contest, contest
from tunesmith.workers.errors import TrialError
from tunesmith.workers.protocol import Candidate

_FINALISTS = 3
_NEAR_BEST = 1.15  # a screen is off by less than this nine times in ten


async def decide(
    task: Task, services: Services, *, share: float = 1.0, beside: Contest | None = None
) -> DecisionRecord | None:
    """The task's decision, from an earlier run if it has one. None if time ran out first."""
    journal = services.journal
    task_id = journal.add_task(task.target, task.record)
    earlier = queries.current_decision(journal.database, task_id)
    incumbent = earlier if earlier and _variants([earlier], task) else None
    is_valid = incumbent or (earlier and earlier.variant == STOCK.to_json())
    if earlier and is_valid and earlier.searched == task.space.key:
        return earlier
    async with contest(services.pool, task.problem, beside=beside) as seated:
        if not services.clock.search_seconds_left:
            return incumbent
        deciding = _Deciding(task, task_id, seated, services.for_turn(share))
        return journal.add_decision(await deciding.run(incumbent))


def was_cut_short(decision: DecisionRecord | None) -> bool:
    """For lack of time, and not because stock failed."""
    return decision is None or (decision.searched is None and decision.stock_seconds is not None)


class _Deciding:
    def __init__(self, task: Task, task_id: int, seated: Contest, services: Services) -> None:
        self._task = task
        self._task_id = task_id
        self._seated = seated
        self._services = services
        database = services.journal.database
        latest = _latest_trials(database, task_id, task)
        history = {variant: _ratio(trial) for variant, trial in latest.items()}
        # What won on other devices and versions is likely to be good here.
        winners = _variants(queries.decisions_on_any_target(database, task.record.key), task)
        self._seeds = list(winners)
        self._search: NestedSearch | CompletingSearch
        if task.stock != STOCK:
            self._search = CompletingSearch(
                history, task.stock, self._complete, self._screen, self._run_study
            )
        else:
            self._search = NestedSearch(history, self._screen, self._run_study)
        self._is_first_round = True
        self._hungry = {variant for variant, trial in latest.items() if excess_memory(trial)}

    async def run(self, incumbent: DecisionRecord | None) -> DecisionRecord:
        space_key = self._task.space.key
        try:
            await self._seated.open()
        except TrialError as error:
            failure = TrialRecord("screen", STOCK.to_json(), error.status, error.reason)
            self._services.record(self._task_id, failure)
            note = f"skipped: stock cannot be checked here: {error}"
            searched = space_key if error.is_final else None
            return DecisionRecord(self._task_id, STOCK.to_json(), searched, note=note)
        await self._search.run(self._task.space, self._seeds)
        decision = await self._challenge(incumbent or self._for_stock())
        await self._prepare_fallback(decision)
        return replace(decision, searched=space_key if self._search.is_finished else None)

    def _for_stock(self) -> DecisionRecord:
        baseline = self._seated.baseline
        return DecisionRecord(
            self._task_id,
            STOCK.to_json(),
            seconds=baseline.seconds,
            stock_seconds=baseline.seconds,
            stock_is_wrong=bool(baseline.fault),
            note=baseline.fault and f"stock is wrong: {baseline.fault}",
        )

    async def _run_study(self, study: Search, screen: Screen) -> None:
        async def try_one(variant: Variant) -> None:
            study.tell(variant, await screen(variant))

        services = self._services
        running: set[asyncio.Task[None]] = set()
        # One round in any case, now that the baseline is paid for.
        may_start = services.may_search or (self._is_first_round and not services.clock.interrupted)
        self._is_first_round = False
        async with asyncio.TaskGroup() as group:
            while True:
                while may_start and len(running) < services.pool.builders:
                    if (variant := study.ask()) is None:
                        break
                    running.add(group.create_task(try_one(variant)))
                if not running:
                    return
                _, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                may_start = services.may_search

    async def _complete(self, point: Variant) -> Completed:
        if self._task.complete is None:
            return Completed(point)
        try:
            return await self._task.complete(point, self._seated, self._services)
        except TrialError as error:
            failure = TrialRecord("screen", point.to_json(), error.status, error.reason)
            self._services.record(self._task_id, failure)
            return Completed(None)

    def _candidate(self, variant: Variant) -> Candidate:
        return self._task.candidate(self._search.stock if variant == STOCK else variant)

    async def _screen(self, variant: Variant) -> float | None:
        special = any(part.name in self._task.distrusted for _, part in variant.parts())
        outcome = await self._seated.screen(self._task.candidate(variant), special=special)
        trial = trial_record("screen", variant.to_json(), outcome)
        self._services.record(self._task_id, trial)
        self._hungry |= {variant} if excess_memory(trial) else set()
        return _ratio(trial)

    async def _prepare_fallback(self, decision: DecisionRecord) -> None:
        """A whole graph may have no room for the winner, so check the best that needs none."""
        if Variant.from_json(decision.variant) not in self._hungry:
            return
        ranking = self._search.ranking()
        frugal = [
            variant for variant, ratio in ranking if ratio < 1 and variant not in self._hungry
        ]
        for variant in frugal[:_FINALISTS]:
            outcome = await self._seated.duel(*map(self._candidate, (variant, STOCK)))
            self._services.record(self._task_id, trial_record("final", variant.to_json(), outcome))
            if outcome.status == "ok":
                return

    async def _challenge(self, decision: DecisionRecord) -> DecisionRecord:
        fault, candidate = self._seated.baseline.fault, self._candidate
        best = None  # of the finalists that have passed their check
        places, wrong = _FINALISTS, set()
        for variant, ratio in self._search.ranking():
            incumbent = Variant.from_json(decision.variant)
            hopeless = ratio > _NEAR_BEST * (best or ratio) or (ratio > _NEAR_BEST and not fault)
            if hopeless or not places or (best and not self._services.clock.seconds_left):
                break
            if variant.name in wrong:
                continue  # and takes no place from the next rule
            places -= 1
            if variant == incumbent:
                best = best or ratio
                continue
            outcome = await self._seated.duel(candidate(variant), candidate(incumbent))
            trial = trial_record("final", variant.to_json(), outcome)
            trial_id = self._services.record(self._task_id, trial)
            if (
                outcome.status == "wrong"
                and not variant.inner
                and variant.name not in (LAUNCH, STRUCTURE)
            ):
                wrong.add(variant.name)
            if outcome.status != "ok" or (best and incumbent != STOCK and excess_memory(trial)):
                continue
            best = best or ratio
            if outcome.beats_incumbent or (fault and incumbent == STOCK):
                decision = replace(
                    decision,
                    variant=trial.variant,
                    trial_id=trial_id,
                    seconds=trial.seconds,
                    stock_seconds=trial.stock_seconds,
                )
        return decision


def fallback_for(decision: DecisionRecord, task: Task, database: Database) -> TrialRecord | None:
    """If the winner needs more memory than stock: the fastest finalist that does not."""
    latest = _latest_trials(database, decision.task_id, task)
    winner = latest.get(Variant.from_json(decision.variant))
    if not (winner and excess_memory(winner)):
        return None
    finals = [t for t in latest.values() if t.stage == "final" and not excess_memory(t)]
    best = min(finals, key=lambda trial: _ratio(trial) or 1, default=None)
    return best if best and (_ratio(best) or 1) < 1 else None


def _latest_trials(database: Database, task_id: int, task: Task) -> dict[Variant, TrialRecord]:
    trials = queries.trials_of(database, task_id)
    return {variant: trials[at] for variant, at in _variants(trials, task).items()}


def _variants(records: Sequence[DecisionRecord | TrialRecord], task: Task) -> dict[Variant, int]:
    """The stored variants that are in the task's space, each with its last place in `records`."""
    found = {}
    for place, record in enumerate(records):
        with suppress(ValueError):
            if task.holds(variant := Variant.from_json(record.variant)):
                found[variant] = place
    return found


def _ratio(trial: TrialRecord) -> float | None:
    if not (trial.seconds and trial.stock_seconds):
        return None
    # Of near equals, prefer one that the whole graph cannot drop for its memory.
    return trial.seconds / trial.stock_seconds * (_NEAR_BEST if excess_memory(trial) else 1)
