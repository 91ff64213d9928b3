"""Deciding one task: screen what the search proposes, then let the best challenge the incumbent."""

import asyncio
import math
from dataclasses import replace

from tunesmith.coordinator.dispatcher import Dispatcher
from tunesmith.coordinator.evidence import keep_listing
from tunesmith.coordinator.finals import Finals
from tunesmith.coordinator.history import latest_trials, result_of, variants_in
from tunesmith.coordinator.services import Services
from tunesmith.coordinator.stake import Stake
from tunesmith.coordinator.task import Task, trial_record
from tunesmith.devices import device_type
from tunesmith.search.branch import Manner
from tunesmith.search.completing import Completed, CompletingSearch
from tunesmith.search.nested import NestedSearch
from tunesmith.search.scheduler import Claim
from tunesmith.search.search import Screen, Screened, Search
from tunesmith.space.variant import STOCK, Variant
from tunesmith.storage import queries
from tunesmith.storage.records import DecisionRecord, TrialRecord
from tunesmith.workers.contest import Contest, contest
from tunesmith.workers.errors import OutOfTime, TrialError
from tunesmith.workers.protocol import Candidate

_FINEST_GAIN = 0.01  # a GPU's least gain, for which tasks' tolerances were chosen


async def decide(
    task: Task, services: Services, stake: Stake, *, beside: Contest
) -> DecisionRecord | None:
    """The task's decision, from an earlier run if it has one. None if time ran out first."""
    async with services.leases.once_free(task.lease, lambda: services.may_search) as is_ours:
        return await _decide(task, services, stake, beside, may_search=is_ours)


async def _decide(
    task: Task, services: Services, stake: Stake, beside: Contest, *, may_search: bool
) -> DecisionRecord | None:
    journal = services.journal
    task_id = journal.add_task(task.target, task.record)
    decisions = queries.decisions_on_any_target(journal.database, task.record.key)
    earlier = next((each for each in decisions if each.task_id == task_id), None)
    incumbent = earlier if earlier and variants_in([earlier], task) else None
    is_valid = incumbent or (earlier and earlier.variant == STOCK.to_json())
    if earlier and is_valid and earlier.searched in task.searches:
        return earlier
    if not (may_search and services.clock.search_seconds_left):
        return incumbent
    # What won on other devices and versions is likely to be good here.
    seeds = [*task.required, *variants_in(decisions, task)]
    async with contest(services.pool, task.problem, beside=beside) as seated:
        try:
            decision = await _Deciding(task, task_id, seated, services, stake).run(incumbent, seeds)
        except OutOfTime:
            return incumbent
    decision = journal.add_decision(decision)
    await keep_listing(decision, task, services)
    return decision


def was_cut_short(decision: DecisionRecord | None) -> bool:
    """For lack of time, and not because stock failed."""
    return decision is None or (decision.searched is None and decision.stock_seconds is not None)


class _Deciding:
    def __init__(
        self, task: Task, task_id: int, seated: Contest, services: Services, stake: Stake
    ) -> None:
        self._task = task
        self._task_id = task_id
        self._seated = seated
        self._services = services
        self._stake = stake
        self._required = frozenset(task.required)
        self._trials = latest_trials(services.journal.database, task_id, task)
        self._bids = 0
        history = {variant: result_of(trial) for variant, trial in self._trials.items()}
        # A gain that a duel cannot show is not worth looking for.
        coarseness = device_type(task.target.device).least_gain / _FINEST_GAIN
        member = services.families.member(task, task_id)
        manner = Manner(member, services.sampler, task_id, task.tolerance * coarseness)
        self._search: NestedSearch | CompletingSearch
        if task.stock != STOCK:
            self._search = CompletingSearch(
                history, task.stock, self._complete, self._screen, self._run_study
            )
        else:
            self._search = NestedSearch(history, self._screen, self._run_study, manner)

    async def run(self, incumbent: DecisionRecord | None, seeds: list[Variant]) -> DecisionRecord:
        space_key = self._task.searches[0]
        try:
            await self._open()
        except TrialError as error:
            self._record_failure(STOCK, error)
            note = f"skipped: stock cannot be checked here: {error}"
            is_final = error.is_final and not self._services.values_are_made_up
            searched = space_key if is_final else None
            return DecisionRecord(self._task_id, STOCK.to_json(), searched, note=note)
        self._stake.settle(self._seated.baseline.seconds)
        await self._search.run(self._task.space, seeds)
        device = self._task.target.device
        finals = Finals(self._seated, self._services, self._candidate, self._trials, device)
        decision = await finals.run(incumbent or self._for_stock(), self._search.ranking())
        return replace(decision, searched=space_key if self._search.is_finished else None)

    async def _open(self) -> None:
        self._services.pool.build_deadline = deadline = self._services.clock.trial_deadline
        # These will be tried whatever stock turns out to take, so they need not wait for it.
        listed = [variant for variant in self._task.required if variant not in self._trials]
        ahead = [*map(self._task.candidate, listed[: self._services.pool.builders - 1])]
        building = asyncio.ensure_future(self._seated.build(ahead))
        try:
            async with asyncio.timeout_at(deadline):
                await self._seated.open()
        except TimeoutError:
            raise OutOfTime from None
        finally:
            building.cancel()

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

    async def _run_study(self, search: Search, screen: Screen) -> None:
        services = self._services
        # A point that is completed by tasks of its own must not hold a builder while they run.
        is_plain = self._task.complete is None
        dispatcher = services.dispatcher if is_plain else Dispatcher(lambda: services.pool.builders)
        await dispatcher.run(Claim(search, self._stake.seconds, self._may_go_on), screen)

    def _may_go_on(self, bid: float) -> bool:
        services = self._services
        self._bids += 1
        # One round in any case, now that the baseline is paid for.
        if self._bids <= services.pool.builders_per_device:
            return services.clock.may_start_trials
        if math.isfinite(bid):
            self._stake.bid = bid
        return services.may_search and not self._stake.is_outbid(bid)

    async def _complete(self, point: Variant) -> Completed:
        if self._task.complete is None:
            return Completed(point)
        try:
            return await self._task.complete(point, self._seated, self._services, self._stake)
        except TrialError as error:
            self._record_failure(point, error)
            return Completed(None)

    def _record_failure(self, variant: Variant, error: TrialError) -> None:
        failure = TrialRecord("screen", variant.to_json(), error.status, error.reason)
        self._services.record_soon(self._task_id, failure)

    def _candidate(self, variant: Variant) -> Candidate:
        return self._task.candidate(self._search.stock if variant == STOCK else variant)

    async def _screen(self, variant: Variant) -> Screened:
        task, services = self._task, self._services
        services.pool.build_deadline = services.clock.trial_deadline
        outcome = await self._seated.screen(
            task.candidate(variant),
            special=any(part.name in task.distrusted for _, part in variant.parts()),
            patient=variant in self._required,
        )
        trial = self._trials[variant] = trial_record("screen", variant.to_json(), outcome)
        services.record_soon(self._task_id, trial)
        return Screened(result_of(trial), trial.build_seconds)
