"""Admitting configurations to a kernel's plan: its winner, and those that stand behind it."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from tunesmith.coordinator.kernel_vote import Searched
from tunesmith.coordinator.services import Services
from tunesmith.coordinator.task import trial_record
from tunesmith.handwritten.repeats import UNLIKE_BASELINE, objection_to_repeats
from tunesmith.space.variant import STOCK, Variant
from tunesmith.workers.contest import Contest, contest
from tunesmith.workers.errors import OutOfTime, TrialError
from tunesmith.workers.protocol import Outcome

_KEPT = 2  # that serve any launch: one, and its runner-up
_MOST_TRIED = 6  # of those
_MOST_UNLISTED = 3  # tried against the best that is listed


class Confirmation:
    def __init__(self, searched: Searched, suspects: Collection[Variant]) -> None:
        """`suspects` were wrong at some other size."""
        self._searched, self.subject = searched, searched.subject
        self._baseline_seconds = searched.decision.stock_seconds or 0.0
        # Relative to the baseline, beside which each was timed.
        self.times = {
            variant: trial.seconds / trial.stock_seconds
            for variant, trial in searched.trials.items()
            if trial.status == "ok" and trial.seconds and trial.stock_seconds
            if variant in self.subject.branch
        }
        if searched.baseline in self.times or searched.baseline not in searched.trials:
            self.times[searched.baseline] = 1.0
        self.times = {v: ratio for v, ratio in self.times.items() if v not in suspects}
        winner = Variant.from_json(searched.decision.variant)
        winner = searched.baseline if winner == STOCK else winner
        self.ranking = sorted(self.times, key=lambda each: (each != winner, self.times[each]))
        # The best first. After `run`, those that passed.
        self.general = [v for v in self.ranking if self.subject.choices.scope(v) == "key"]
        self._unlike_baseline = 0

    async def run(
        self, rivals: Iterable[Variant], leaders: set[Variant], services: Services
    ) -> None:
        """`rivals` lead at neighbouring sizes, and are timed here to place the boundaries.

        `leaders` are those of all its plan's sizes, which are revoked together.
        """
        self._services = services
        try:
            async with contest(services.pool, self._searched.task.problem) as seated:
                # Built ahead, since a spent budget refuses the builds of trials.
                likely = [*self.ranking[:_MOST_UNLISTED], *self.general[:_KEPT]]
                await seated.open([*map(self._searched.task.candidate, likely)])
                chosen = await self._choose(seated, leaders)
                for rival in rivals if self.general and services.clock.seconds_left else ():
                    if rival not in (self.general[0], *chosen) and rival in self.subject.branch:
                        await self._duel(seated, rival, self.general[0])
        except (TrialError, OutOfTime) as error:
            self.general = []
            self.subject.entry = replace(self.subject.entry, note=f"not confirmed: {error}")
            return
        self._conclude(chosen)

    async def _choose(self, seated: Contest, leaders: set[Variant]) -> list[Variant]:
        candidates, self.general = self.general[:_MOST_TRIED], []
        for variant in candidates:
            lacks_runner_up = len(self.general) < _KEPT or leaders.issuperset(self.general)
            is_wanted = not self.general or (lacks_runner_up and self._services.clock.seconds_left)
            if is_wanted and await self._is_steady(seated, variant):
                self.general.append(variant)
        if self.general == [self._searched.baseline] and self._unlike_baseline > 1:
            self.general = []  # outvoted, on the fresh values
        if not self.general:
            return []
        ahead = self.ranking[: self.ranking.index(self.general[0])]
        unlisted = [v for v in ahead if self.subject.choices.scope(v) != "key"]
        if len(self.general) > 1:
            first, second = self.general[:2]
            is_open = ahead or self.times[second] < self.times[first]  # no final has settled it
            if is_open and (await self._duel(seated, second, first)).beats_incumbent:
                self.general[:2] = second, first
        for variant in unlisted[:_MOST_UNLISTED]:
            outcome = await self._duel(seated, variant, self.general[0])
            if outcome.beats_incumbent and await self._is_steady(seated, variant):
                return [variant, *self.general]
        return list(self.general)

    async def _is_steady(self, seated: Contest, variant: Variant) -> bool:
        candidate = self._searched.task.candidate(variant)
        try:
            objection = await seated.examine(candidate, objection_to_repeats)
        except TrialError as error:
            self._record(variant, Outcome(error.status, error.reason))
            return False
        if objection:
            self._unlike_baseline += objection.startswith(UNLIKE_BASELINE)
            self._record(variant, Outcome("wrong", objection))
        return not objection

    async def _duel(self, seated: Contest, challenger: Variant, incumbent: Variant) -> Outcome:
        candidate = self._searched.task.candidate
        outcome = await seated.duel(
            candidate(challenger), candidate(incumbent), must_beat_stock=False
        )
        self._record(challenger, outcome)
        if outcome.seconds and incumbent in self.times:
            ratio = outcome.seconds / (outcome.seconds + outcome.saving)
            self.times[challenger] = self.times[incumbent] * ratio
        return outcome

    def _record(self, variant: Variant, outcome: Outcome) -> None:
        trial = trial_record("confirm", variant.to_json(), outcome)
        self._services.record(self._searched.decision.task_id, trial)
        if outcome.status != "ok":
            self.times.pop(variant, None)

    def _conclude(self, chosen: list[Variant]) -> None:
        subject, searched = self.subject, self._searched
        self.general = [variant for variant in self.general if variant in self.times]
        chosen = [variant for variant in chosen if variant in self.times]
        note = subject.entry.note
        if self.general:
            stock = 1.0 if subject.site.is_declared else self.times[self.general[0]]
            subject.entry = replace(
                subject.entry,
                configs=tuple(chosen),
                seconds=tuple(self.times[each] * self._baseline_seconds for each in chosen),
                stock_seconds=stock * self._baseline_seconds,
            )
        else:
            note = "skipped: no configuration gave the same results on every launch and size"
        if searched.decision.searched is not None:
            subject.finish(note)
        else:
            subject.entry = replace(subject.entry, note=note)
