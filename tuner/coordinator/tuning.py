"""The way through, for each layer: make tasks, decide them, confirm each graph, publish."""

import asyncio
from collections import defaultdict
from collections.abc import Coroutine, Iterable
from dataclasses import replace
from typing import Any, TypeVar

from tunesmith.coordinator.confirm import confirm
from tunesmith.coordinator.decide import decide, fallback_for, was_cut_short
from tunesmith.coordinator.layers import LAUNCH, Layer, layers_of
from tunesmith.coordinator.proposals import Proposal
from tunesmith.coordinator.services import Services
from tunesmith.coordinator.subject import Subject
from tunesmith.coordinator.task import Task, Use
from tunesmith.coordinator.widen import widen
from tunesmith.report.units import gain
from tunesmith.space.variant import STOCK, Variant
from tunesmith.storage.records import DecisionRecord, TrialRecord
from tunesmith.workers.errors import TrialError

T = TypeVar("T")
Decisions = dict[tuple[str, str], DecisionRecord | None]  # by task identity

_LEAST_WEIGHT = 1e-9  # seconds; a graph may have been compiled and never called


async def tune_subjects(subjects: list[Subject], services: Services) -> None:
    await _through_layers(subjects, services)
    # Inner layers may have needed little of the time that was kept for them.
    if services.clock.has_time_for_more and (open_ := [s for s in subjects if s.unfinished]):
        for subject in open_:
            subject.unfinished = False
        await _through_layers(open_, services)


async def _through_layers(subjects: list[Subject], services: Services) -> None:
    layers = {subject: layers_of(subject) for subject in subjects}
    waiting = max(layers.values(), key=len)
    for level, layer in enumerate(waiting):
        active = [subject for subject in subjects if layer in layers[subject]]
        services.progress.stage = "surveying"
        found = await _all(_uses(subject, layer, services) for subject in active)
        uses = dict(zip(active, found, strict=True))
        services.clock.begin_layer(layer.weight / sum(each.weight for each in waiting[level:]))
        decisions = await _decide_all(uses, services)
        services.progress.stage = "confirming"
        await _all(
            _conclude(subject, uses[subject], decisions, services, layer == layers[subject][-1])
            for subject in active
        )


async def _uses(subject: Subject, layer: Layer, services: Services) -> list[Use]:
    clock = services.clock
    try:
        # With no time left to search, a plan still gets its pins.
        if clock.seconds_left or (layer == LAUNCH and not clock.interrupted):
            return await layer.find_uses(services, subject)
    except TrialError as error:
        subject.remark(f"a worker cannot run it: {error}")
    subject.unfinished = True
    return []


async def _decide_all(uses: dict[Subject, list[Use]], services: Services) -> Decisions:
    """Equal tasks merge, and those that the program spends most time in go first."""
    tasks: dict[tuple[str, str], Task] = {}
    seconds: dict[tuple[str, str], float] = defaultdict(float)
    for subject, found in uses.items():
        for use in found:
            tasks.setdefault(use.task.identity, use.task)
            seconds[use.task.identity] += subject.captured.calls * use.seconds
    waiting = sorted(tasks, key=seconds.__getitem__, reverse=True)
    services.progress.begin_search(len(waiting))
    decisions: Decisions = {}
    # Each gets a turn by its weight, so that none starves. Those cut short share what is left.
    for is_last in (False, True):
        shares = _shares([seconds[key] for key in waiting], services.pool.seats)
        turns = zip(waiting, shares, strict=True)
        made = await _all(_turn(tasks[key], share, services, is_last) for key, share in turns)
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


async def _conclude(
    subject: Subject, uses: list[Use], decisions: Decisions, services: Services, last: bool
) -> None:
    before = subject.plan
    proposed = [_propose(subject, use, decisions[use.task.identity], services) for use in uses]
    await confirm(subject, [proposal for proposal in proposed if proposal], services)
    if subject.span and subject.plan.changes and (subject.plan != before or subject.may_widen):
        await widen(subject, services, afresh=subject.plan != before)
    subject.publish(services.journal, last=last)


def _propose(
    subject: Subject, use: Use, decision: DecisionRecord | None, services: Services
) -> Proposal | None:
    """Note the decision at its site, and return it if it would change the plan."""
    subject.unfinished |= decision is None or decision.searched is None
    if decision is None:
        subject.explain([use.site_key], "not reached: tune again to go on")
        return None
    site = subject.sites[use.site_key]
    subject.sites[use.site_key] = replace(site, decision_id=decision.id, note=None)
    variant = Variant.from_json(decision.variant)
    if variant in (STOCK, use.present, subject.plan.choices.get(use.site_key)):
        return None

    def proposal(
        record: DecisionRecord | TrialRecord, fallback: Proposal | None = None
    ) -> Proposal:
        saving = use.occurrences * ((record.stock_seconds or 0) - (record.seconds or 0))
        chosen = Variant.from_json(record.variant)
        return Proposal(use.site_key, chosen, saving, decision.stock_is_wrong, fallback)

    frugal = fallback_for(decision, use.task, services.journal.database)
    return proposal(decision, proposal(frugal) if frugal else None)


async def _all(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Like gather, but one failure cancels the rest."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(item) for item in work]
    return [task.result() for task in tasks]
