"""The way through for handwritten kernels: search and vote, confirm, place boundaries, publish."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace

from tunesmith.coordinator.kernel_confirm import Confirmation
from tunesmith.coordinator.kernel_subject import KernelSubject
from tunesmith.coordinator.kernel_vote import Searched, search_all
from tunesmith.coordinator.leases import plan_lease
from tunesmith.coordinator.made_up import as_made_up
from tunesmith.coordinator.services import Services
from tunesmith.coordinator.turns import together
from tunesmith.handwritten import stored
from tunesmith.handwritten.boundaries import Measured, neighbours, ranges
from tunesmith.handwritten.plan import Entry
from tunesmith.space.variant import Variant
from tunesmith.storage.records import PlanRecord

_CONFIRMATION_SECONDS = 0.5  # a guess for one launch: its inputs again, its repeats and a final


async def tune_kernels(subjects: list[KernelSubject], services: Services, share: float = 1) -> None:
    """They get `share` of the budget that is left. If it is cancelled, what has been confirmed
    is published.
    """
    clock = services.clock
    subjects = sorted(subjects, key=lambda subject: -subject.seconds)  # the order of confirmation
    clock.confirmation_seconds = _CONFIRMATION_SECONDS * (1 + len(subjects) / services.pool.devices)
    clock.begin_layer(share)
    searched = {each.subject: each for each in await search_all(subjects, services)}
    services.progress.stage = "confirming"

    async def conclude(group: list[KernelSubject]) -> None:
        async with services.leases.once_free(plan_lease(*group[0].captured.place[:2])):
            plan = stored.current_plan(services.journal.database, group[0].site)
            if all(subject.is_tuned_in(plan) for subject in group):  # by another job, meanwhile
                for subject in group:
                    subject.finish()
                return
            try:
                await _confirm([searched[each] for each in group if each in searched], services)
            finally:
                _publish(group, services)

    await together(map(conclude, _grouped(subjects, lambda subject: subject.captured.place[:2])))
    clock.confirmation_seconds = 0.0


async def _confirm(searched: list[Searched], services: Services) -> None:
    """One plan's sizes. What is wrong at one of them may be wrong at any that it would serve."""
    trials = (each for one in searched for each in one.trials.items())
    suspects = {variant for variant, trial in trials if trial.status == "wrong"}
    confirmations = [Confirmation(each, suspects) for each in searched]
    leaders = {leader for each in confirmations for leader in each.ranking[:1]}
    lines = _grouped(confirmations, lambda each: each.subject.site.constants)
    await together(_confirm_line(line, leaders, services) for line in lines)


async def _confirm_line(
    line: list[Confirmation], leaders: set[Variant], services: Services
) -> None:
    is_bucketed = line[0].subject.site.is_declared
    rivals: list[set[Variant]] = [set() for _ in line]
    for pair in neighbours([each.subject.site.point for each in line], is_bucketed=is_bucketed):
        for here, there in (pair, pair[::-1]):
            rivals[here].update(line[there].general[:1])
    await together(
        each.run(theirs, leaders, services) for each, theirs in zip(line, rivals, strict=True)
    )
    decided = [each for each in line if each.general]
    measured = [Measured(each.subject.site.point, each.general[0], each.times) for each in decided]
    for each, covers in zip(decided, ranges(measured, is_bucketed=is_bucketed), strict=True):
        each.subject.entry = replace(each.subject.entry, covers=covers)


def _publish(subjects: list[KernelSubject], services: Services) -> None:
    site = subjects[0].site
    for subject in subjects if services.values_are_made_up else ():
        if subject.entry.configs:
            subject.entry = replace(subject.entry, note=as_made_up(subject.entry.note))
        else:  # the program's own values may yet give it one
            subject.entry = replace(subject.entry, searched=None)

    def with_news(choices: object) -> PlanRecord:
        plan = stored.plan_of(site, choices)
        # A search that was cut short before it had anything leaves the earlier decision in force.
        entries = [
            new
            for new in (subject.entry for subject in subjects)
            if new.configs or new.searched or not _is_decided(plan.at(new.point, new.constants))
        ]
        return stored.plan_record(site.plan_key, site.name, plan.with_entries(entries))

    services.journal.amend(site.target, site.plan_key, with_news)


def _is_decided(entry: Entry | None) -> bool:
    return bool(entry and entry.configs)


def _grouped[T](items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
