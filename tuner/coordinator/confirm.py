"""Admitting decisions to a graph's plan: only what is right and wins in the whole graph."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import chain

from tunesmith.coordinator.services import Services
from tunesmith.coordinator.subject import Subject
from tunesmith.coordinator.task import excess_memory, trial_record
from tunesmith.graph.problem import GraphCandidate, GraphProblem
from tunesmith.graph.site import operator_of
from tunesmith.lookup.plan import Plan
from tunesmith.space.variant import Variant
from tunesmith.storage.records import TaskRecord, TrialRecord
from tunesmith.workers.contest import Contest, contest
from tunesmith.workers.errors import TrialError
from tunesmith.workers.protocol import Outcome
from tunesmith.workers.race import LEAST_GAIN

_MOST_TRIED_SINGLY = 8  # each try compiles the whole graph
_TIED = "the whole graph was no faster with it"


@dataclass(frozen=True)
class Proposal:
    site_key: str
    variant: Variant
    saving: float  # seconds per call of the graph, as measured alone
    corrects_stock: bool
    fallback: "Proposal | None" = None  # slower, but needing no more memory than stock


Group = list[Proposal]


async def confirm(subject: Subject, proposals: list[Proposal], services: Services) -> None:
    """Add the proposals to the subject's plan, a group at a time, and say why others stay out."""
    if not proposals or subject.problem is None:
        return
    async with contest(services.pool, subject.problem) as seated:
        confirmation = _Confirmation(subject, subject.problem, seated, services)
        try:
            await confirmation.run(proposals)
        except TrialError as error:
            subject.unfinished |= not error.is_final
            _drop(subject, proposals, f"the whole graph cannot be checked: {error}")


class _Confirmation:
    def __init__(
        self, subject: Subject, problem: GraphProblem, seated: Contest, services: Services
    ) -> None:
        self._subject = subject
        self._problem = problem
        self._seated = seated
        self._services = services
        captured = subject.captured
        task = TaskRecord(captured.key, "graph", captured.name, problem.graph.to_json())
        self._task_id = services.journal.add_task(captured.target, task)

    async def run(self, proposals: list[Proposal]) -> None:
        clock, subject = self._services.clock, self._subject
        groups = _grouped(proposals) if clock.seconds_left else [proposals]
        spare_builders = max(1, self._services.pool.builders - 1)
        hoped = [[*chain(*groups[: count + 1])] for count in range(len(groups))][:spare_builders]
        await self._seated.open([self._candidate(group) for group in hoped])
        if fault := self._seated.baseline.fault:
            subject.remark(f"stock is wrong: {fault}")
        noise = LEAST_GAIN[self._problem.device] * self._seated.baseline.seconds
        small: Group = []  # too small to show alone, so they get one try together
        while groups:
            group = groups.pop(0)
            if not clock.seconds_left:
                group, groups, small = [*chain(group, *groups, small)], [], []
            if _saving(group) < noise and not self._corrects(group):
                small += group
            elif (reason := await self._objection(group)) and len(group) > 1 and clock.seconds_left:
                groups[:0] = [group[: len(group) // 2], group[len(group) // 2 :]]
            elif reason:
                subject.unfinished |= len(group) > 1
                _drop(subject, group, reason)
                groups += filter(None, [self._fallbacks(group)])
        if small:
            too_small = _saving(small) < noise
            _drop(subject, small, _TIED if too_small else await self._objection(small))

    def _fallbacks(self, group: Group) -> Group:
        """The group again with the fallback of each that has a new one, if any has."""
        chosen = self._subject.plan.choices
        if all(not p.fallback or p.fallback.variant == chosen.get(p.site_key) for p in group):
            return []
        return [proposal.fallback or proposal for proposal in group]

    def _candidate(self, group: Group) -> GraphCandidate:
        added = {proposal.site_key: proposal.variant for proposal in group}
        plan = Plan({**self._subject.plan.choices, **added})
        return self._problem.candidate(plan, self._subject.rules)

    def _corrects(self, group: Group) -> bool:
        return bool(self._seated.baseline.fault) and any(p.corrects_stock for p in group)

    async def _objection(self, group: Group) -> str | None:
        """Try the plan with this group added, and keep it if there is none."""
        subject, challenger = self._subject, self._candidate(group)
        outcome = await self._seated.duel(challenger, self._candidate([]))
        trial = trial_record("confirm", challenger.plan.to_json(), outcome)
        self._services.record(self._task_id, trial)
        if outcome.status != "ok":
            subject.unfinished |= outcome.status != "wrong"  # it built and ran alone
            return f"in the whole graph, {outcome.reason}"
        if not self._corrects(group) and (reason := shortfall(outcome, trial)):
            return reason
        subject.plan = challenger.plan
        subject.record = replace(
            subject.record, seconds=outcome.seconds, stock_seconds=outcome.baseline_seconds
        )
        return None


def shortfall(outcome: Outcome, trial: TrialRecord) -> str | None:
    if not outcome.beats_incumbent:
        return _TIED
    if more := excess_memory(trial):
        return f"the whole graph needed {more:.0%} more memory with it"
    return None


def _drop(subject: Subject, group: Group, reason: str | None) -> None:
    if reason:
        subject.explain((proposal.site_key for proposal in group), f"dropped: {reason}")


def _saving(group: Group) -> float:
    return sum(proposal.saving for proposal in group)


def _grouped(proposals: list[Proposal]) -> list[Group]:
    """Singly if they are few, or else by rule and operator. Corrections go first, as one."""
    singly = len(proposals) <= _MOST_TRIED_SINGLY
    groups: dict[object, Group] = defaultdict(list)
    for proposal in sorted(proposals, key=lambda proposal: -proposal.saving):
        kind = (
            proposal.site_key if singly else (operator_of(proposal.site_key), proposal.variant.name)
        )
        groups[proposal.corrects_stock or kind].append(proposal)
    return sorted(groups.values(), key=lambda group: (not group[0].corrects_stock, -_saving(group)))
