"""The way through, for each layer: make tasks, decide them, confirm each graph, publish."""

import asyncio
from collections import defaultdict
from dataclasses import replace

from tunesmith.coordinator.confirm import confirm
from tunesmith.coordinator.foresight import Foresight
from tunesmith.coordinator.history import fallback_for
from tunesmith.coordinator.layers import LAUNCH, Layer, layers_of
from tunesmith.coordinator.proposals import Proposal
from tunesmith.coordinator.services import Services
from tunesmith.coordinator.subject import Subject
from tunesmith.coordinator.task import Use
from tunesmith.coordinator.turns import Decisions, Identity, decide_all, together
from tunesmith.coordinator.widen import widen
from tunesmith.space.variant import STOCK, Variant
from tunesmith.storage.records import DecisionRecord, TrialRecord
from tunesmith.workers.errors import TrialError

_LAYER_IN_CONFIRMATIONS = 1.5  # the least that an inner layer takes: a survey, and one of those


async def tune_subjects(subjects: list[Subject], services: Services) -> None:
    """If it is cancelled, what has been confirmed is published."""
    open_, clock, foresight = subjects, services.clock, Foresight(services)
    if not clock.seconds_left:  # a plan published with no survey would lose its list of sites
        for subject in subjects:
            subject.unfinished = True
        return
    try:
        while open_:
            trials = services.progress.trials
            await _through_layers(open_, services, foresight)
            # Inner layers may have needed little of the time that was kept for them.
            if not (clock.has_time_for_more and services.progress.trials > trials):
                break
            open_ = [subject for subject in open_ if subject.unfinished]
            for subject in open_:
                subject.reopen()
    except asyncio.CancelledError:
        for subject in open_:
            subject.publish_unfinished(services.journal)
        raise
    finally:
        foresight.close()


async def _through_layers(
    subjects: list[Subject], services: Services, foresight: Foresight
) -> None:
    layers = {subject: layers_of(subject) for subject in subjects}
    waiting = max(layers.values(), key=len)
    for level, layer in enumerate(waiting):
        # Another job may have finished some.
        active = [each for each in subjects if layer in layers[each] and not each.is_tuned]
        services.progress.stage = "surveying"
        # The last layer comes before those in between, as it has the pins.
        needed = len(waiting) - level if 0 < level < len(waiting) - 1 else 0
        has_time = await foresight.has_time_for(_LAYER_IN_CONFIRMATIONS * needed)
        found = await together(_uses(subject, layer, services, has_time) for subject in active)
        uses = dict(zip(active, found, strict=True))
        services.clock.begin_layer(layer.weight / sum(each.weight for each in waiting[level:]))
        foresight.begin(active)
        decisions = await _decide(uses, services)
        services.progress.stage = "confirming"
        await together(
            _conclude(subject, uses[subject], decisions, services, layer == layers[subject][-1])
            for subject in active
        )


async def _uses(subject: Subject, layer: Layer, services: Services, has_time: bool) -> list[Use]:
    try:
        # With no time left to search, a plan still gets its pins if the cutoff allows.
        if has_time or (layer == LAUNCH and not services.clock.interrupted):
            return await layer.find_uses(services, subject)
    except TrialError as error:
        subject.remark(f"a worker cannot run it: {error}")
    subject.unfinished = True
    return []


async def _decide(uses: dict[Subject, list[Use]], services: Services) -> Decisions:
    weighted = []
    runs: dict[Identity, float] = defaultdict(float)
    for subject, found in uses.items():
        for use in found:
            weighted.append((use.task, subject.captured.calls * use.seconds))
            runs[use.task.identity] += subject.captured.calls * use.occurrences
    return await decide_all(weighted, services, runs)


async def _conclude(
    subject: Subject, uses: list[Use], decisions: Decisions, services: Services, last: bool
) -> None:
    async with services.leases.once_free(subject.lease):
        subject.catch_up(services.journal.database)
        if not subject.is_tuned:
            await _confirm_decided(subject, uses, decisions, services)
            subject.publish(services.journal, last=last)


async def _confirm_decided(
    subject: Subject, uses: list[Use], decisions: Decisions, services: Services
) -> None:
    before = subject.plan
    proposed = [_propose(subject, use, decisions[use.task.identity], services) for use in uses]
    try:
        await confirm(subject, [proposal for proposal in proposed if proposal], services)
    finally:
        if subject.span and subject.plan.changes and subject.plan != before:
            subject.span, subject.may_widen = replace(subject.span, won=subject.span.start), True
    if subject.span and subject.plan.changes and subject.may_widen:
        await widen(subject, services)


def _propose(
    subject: Subject, use: Use, decision: DecisionRecord | None, services: Services
) -> Proposal | None:
    """Note the decision at its site, and return it if it would change the plan."""
    subject.unfinished |= decision is None or decision.searched is None
    if decision is None:
        return None
    site = subject.sites[use.site_key]
    lost = subject.dropped_elsewhere.get(decision.id)
    subject.sites[use.site_key] = replace(site, decision_id=decision.id, note=lost)
    variant = Variant.from_json(decision.variant)
    if lost or variant in (STOCK, use.present, subject.plan.choices.get(use.site_key)):
        return None

    def proposal(
        record: DecisionRecord | TrialRecord, fallback: Proposal | None = None
    ) -> Proposal:
        saving = use.occurrences * ((record.stock_seconds or 0) - (record.seconds or 0))
        chosen = Variant.from_json(record.variant)
        return Proposal(use.site_key, chosen, saving, decision.stock_is_wrong, fallback)

    frugal = fallback_for(decision, use.task, services.journal.database)
    return proposal(decision, proposal(frugal) if frugal else None)
