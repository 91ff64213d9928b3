"""Admitting decisions to a graph's plan: only what is right and wins in the whole graph.

There a decision meets what its own trials did not: a cache that its neighbours have warmed, other
fusions, launch overhead, and the memory that the rest holds.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain

from tunesmith.coordinator.proposals import Group, Proposal, all_but, grouped, halves, saving_of
from tunesmith.coordinator.services import Services
from tunesmith.coordinator.subject import DROPPED, FAILED_WHOLE, Subject
from tunesmith.coordinator.task import excess_memory, trial_record
from tunesmith.devices import device_type
from tunesmith.graph.problem import GraphCandidate, GraphProblem
from tunesmith.lookup.plan import Plan
from tunesmith.space.variant import Variant
from tunesmith.storage.records import TaskRecord
from tunesmith.workers.contest import Contest, contest
from tunesmith.workers.errors import TrialError
from tunesmith.workers.protocol import Outcome

_TIED = "the whole graph was no faster with it"
_UNCONFIRMED = "not confirmed in time: tune again to go on"
_HURTS = "the whole graph was faster without it"


async def confirm(subject: Subject, proposals: list[Proposal], services: Services) -> None:
    """Add the subject's pins, and the proposals that win, to its plan. Say why others stay out."""
    if not (proposals or subject.new_pins) or subject.problem is None:
        return
    async with contest(services.pool, subject.problem) as seated:
        confirmation = _Confirmation(subject, subject.problem, seated, services)
        try:
            await confirmation.run(proposals)
        except TrialError as error:
            subject.unfinished |= not error.is_final or services.values_are_made_up
            _drop(subject, proposals, f"the whole graph cannot be checked: {error}")
        except asyncio.CancelledError:
            chosen, sites = subject.plan.choices, subject.sites
            left = [p.site_key for p in proposals if chosen.get(p.site_key) != p.variant]
            subject.explain([key for key in left if not sites[key].note], _UNCONFIRMED)
            raise


class _Confirmation:
    def __init__(
        self, subject: Subject, problem: GraphProblem, seated: Contest, services: Services
    ) -> None:
        self._subject = subject
        self._problem = problem
        self._seated = seated
        self._services = services
        self._clock = services.clock
        self._noise = 0.0  # seconds
        self._has_gained = self._is_built_ahead = False
        self._outcomes: dict[tuple[str, str], Outcome] = {}
        captured = subject.captured
        task = TaskRecord(captured.key, "graph", captured.name, problem.graph.to_json())
        self._task_id = services.journal.add_task(captured.target, task)

    async def run(self, proposals: list[Proposal]) -> None:
        subject = self._subject
        groups, pins = grouped(proposals), subject.new_pins
        # With cores to spare, what the second round may need is built beside the first.
        hoped = [*([[]] if pins else []), proposals, *(all_but(groups, group) for group in groups)]
        spare = max(self._services.pool.builders - 1, 1 + bool(pins))
        self._is_built_ahead = spare >= len(hoped)
        await self._seated.open([self._candidate(each, pins) for each in hoped[:spare]])
        self._noise = device_type(self._problem.device).least_gain * self._seated.baseline.seconds
        if fault := self._seated.baseline.fault:
            subject.remark(f"stock is wrong: {fault}")
        if pins:
            await self._pin(pins)
        if fault and (corrections := [p for p in proposals if p.corrects_stock]):
            await self._one_by_one([corrections])
            groups = grouped([p for p in proposals if not p.corrects_stock])
        await self._one_by_one(await self._together(groups))

    @property
    def _has_time(self) -> bool:
        """With nothing to show yet, it may take the time of the layers after it."""
        return self._clock.may_confirm if self._has_gained else bool(self._clock.seconds_left)

    async def _pin(self, pins: Mapping[str, Variant]) -> None:
        """These change nothing but the compile, so they need not win. They must not lose."""
        pinned = self._candidate([], pins)
        outcome = await self._duel(pinned, self._candidate([]))
        if outcome.status == "ok" and not outcome.loses_to_incumbent:
            self._subject.plan = pinned.plan
        elif outcome.status != "wrong" or not self._seated.baseline.fault:
            why = outcome.reason or "the whole graph was slower"
            self._subject.remark(f"stock's own choices are not pinned: {why}")

    async def _together(self, groups: list[Group]) -> list[Group]:
        """Try all at once, since some gains show only so, and then all but those that hurt.

        Returns the groups that are left to be tried one by one.
        """
        everything = [*chain(*groups)]
        if len(groups) < 2 or saving_of(everything) < self._noise:
            return groups
        outcome = await self._duel(self._candidate(everything), self._candidate([]))
        if outcome.status != "ok" or excess_memory(outcome):
            return await self._all_but_one(groups)
        self._has_gained = outcome.beats_incumbent
        as_promised = outcome.saving > saving_of(everything) - self._noise
        if as_promised or not (self._has_time or self._may_use_builds):
            return groups if await self._objection(everything) else []
        faults = await self._faults(groups)
        rest = [group for group, fault in zip(groups, faults, strict=True) if not fault]
        objection = await self._objection([*chain(*rest)]) if rest else _TIED
        if objection and outcome.beats_incumbent and not await self._objection(everything):
            return []  # each could stand in for another
        # What helps among the others may still hurt alone, and the other way round.
        left = rest if objection else []
        for group, fault in zip(groups, faults, strict=True):
            if fault and len(group) > 1:
                left += halves(group)
            elif fault and objection and len(groups) > 2:
                left.append(group)
            elif fault:
                _drop(self._subject, group, fault)
        return left

    async def _all_but_one(self, groups: list[Group]) -> list[Group]:
        """Most often one group alone is wrong or hungry, and this finds it with no more builds."""
        for group in reversed(groups) if self._may_use_builds else ():
            if not await self._objection(all_but(groups, group)):
                return [group]
        return groups

    @property
    def _may_use_builds(self) -> bool:
        return self._is_built_ahead and not self._clock.interrupted

    async def _faults(self, groups: list[Group]) -> list[str | None]:
        """Leave each group out in turn. One that is too small to show gets the benefit of doubt."""
        everything = self._candidate([*chain(*groups)])
        without = [self._candidate(all_but(groups, group)) for group in groups]
        await self._seated.build(without)
        faults: list[str | None] = []
        for group, candidate in zip(groups, without, strict=True):
            outcome = await self._duel(candidate, everything, must_beat_stock=False)
            helps = outcome.status != "ok" or -outcome.saving > self._noise / 2
            is_idle = not helps and saving_of(group) > self._noise
            faults.append(_HURTS if outcome.beats_incumbent else _TIED if is_idle else None)
        return faults

    async def _one_by_one(self, groups: list[Group]) -> None:
        subject = self._subject
        small: Group = []  # too small to show alone, so they get one try together
        while groups:
            group = groups.pop(0)
            if not self._has_time:
                group, groups, small = [*chain(group, *groups, small)], [], []
            if saving_of(group) < self._noise and not self._corrects(group):
                small += group
            elif (reason := await self._objection(group)) and len(group) > 1 and self._has_time:
                groups[:0] = halves(group)
            elif reason:
                subject.unfinished |= len(group) > 1
                _drop(subject, group, reason)
                groups += filter(None, [self._fallbacks(group)])
        if small:
            too_small = saving_of(small) < self._noise
            _drop(subject, small, _TIED if too_small else await self._objection(small))

    def _fallbacks(self, group: Group) -> Group:
        """The group again with the fallback of each that has a new one, if any has."""
        chosen = self._subject.plan.choices
        if all(not p.fallback or p.fallback.variant == chosen.get(p.site_key) for p in group):
            return []
        return [proposal.fallback or proposal for proposal in group]

    def _candidate(self, group: Group, pins: Mapping[str, Variant] | None = None) -> GraphCandidate:
        added = {proposal.site_key: proposal.variant for proposal in group}
        plan = Plan({**self._subject.plan.choices, **(pins or {}), **added})
        return self._problem.candidate(plan, self._subject.rules)

    def _corrects(self, group: Group) -> bool:
        return bool(self._seated.baseline.fault) and any(p.corrects_stock for p in group)

    async def _duel(
        self, challenger: GraphCandidate, incumbent: GraphCandidate, *, must_beat_stock: bool = True
    ) -> Outcome:
        pair = challenger.key, incumbent.key
        if pair not in self._outcomes:
            outcome = await self._seated.duel(
                challenger, incumbent, must_beat_stock=must_beat_stock
            )
            trial = trial_record("confirm", challenger.plan.to_json(), outcome)
            self._services.record(self._task_id, trial)
            self._outcomes[pair] = outcome
        return self._outcomes[pair]

    async def _objection(self, group: Group) -> str | None:
        """Try the plan with this group added, and keep it if there is none."""
        subject, challenger = self._subject, self._candidate(group)
        outcome = await self._duel(challenger, self._candidate([]))
        if outcome.status != "ok":
            subject.unfinished |= outcome.status != "wrong"  # it built and ran alone
            return f"{FAILED_WHOLE}{outcome.reason}"
        if not self._corrects(group) and (reason := shortfall(outcome)):
            return reason
        subject.plan, self._has_gained = challenger.plan, True
        subject.record = replace(
            subject.record, seconds=outcome.seconds, stock_seconds=outcome.baseline_seconds
        )
        return None


def shortfall(outcome: Outcome) -> str | None:
    if not outcome.beats_incumbent:
        return _TIED
    if more := excess_memory(outcome):
        return f"the whole graph needed {more:.0%} more memory with it"
    return None


def _drop(subject: Subject, group: Group, reason: str | None) -> None:
    if reason:
        subject.explain((proposal.site_key for proposal in group), DROPPED + reason)
