"""The way through, for each layer: make tasks, decide them, confirm each graph, publish."""

from dataclasses import replace

from tunesmith.coordinator.confirm import confirm
from tunesmith.coordinator.decide import fallback_for
from tunesmith.coordinator.layers import LAUNCH, Layer, layers_of
from tunesmith.coordinator.proposals import Proposal
from tunesmith.coordinator.services import Services
from tunesmith.coordinator.subject import Subject
from tunesmith.coordinator.task import Use
from tunesmith.coordinator.turns import Decisions, decide_all, together
from tunesmith.coordinator.widen import widen
from tunesmith.space.variant import STOCK, Variant
from tunesmith.storage.records import DecisionRecord, TrialRecord
from tunesmith.workers.errors import TrialError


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
        found = await together(_uses(subject, layer, services) for subject in active)
        uses = dict(zip(active, found, strict=True))
        services.clock.begin_layer(layer.weight / sum(each.weight for each in waiting[level:]))
        weighted = [(use.task, s.captured.calls * use.seconds) for s in uses for use in uses[s]]
        decisions = await decide_all(weighted, services)
        services.progress.stage = "confirming"
        await together(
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
