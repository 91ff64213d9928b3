"""Finding a baseline that is right: by the author's reference, or by the majority of the list.

The configuration that capture launched is taken to be right, and the search counts the votes as it
goes. So the usual case costs nothing, and a wrong baseline costs one more search.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tunesmith.coordinator.kernel_subject import KernelSubject
from tunesmith.coordinator.services import Services
from tunesmith.coordinator.task import Task
from tunesmith.coordinator.turns import decide_all
from tunesmith.handwritten.candidate import is_plainly_wrong
from tunesmith.handwritten.plan import NOT_REACHED
from tunesmith.handwritten.recipe import CANNOT_REBUILD
from tunesmith.search.trials import last_words
from tunesmith.space.variant import STOCK, Variant
from tunesmith.storage import queries
from tunesmith.storage.records import DecisionRecord, TrialRecord

_MOST_BASELINES = 7
_LEAST_EARLY_VOTES = 3  # all in favour, where time ran out before the rest were tried


@dataclass(frozen=True)
class Searched:
    """A subject whose baseline is right, and what its search found."""

    subject: KernelSubject
    task: Task
    baseline: Variant
    decision: DecisionRecord
    trials: Mapping[Variant, TrialRecord]


async def search_all(subjects: list[KernelSubject], services: Services) -> list[Searched]:
    """Those that are left out have the reason in their entry."""
    votes, searched = [_Vote(subject) for subject in subjects], []
    database = services.journal.database
    while tasks := {vote: vote.next_task() for vote in votes if vote.is_open}:
        weighted = [(task, vote.subject.seconds) for vote, task in tasks.items()]
        decisions = await decide_all(weighted, services)
        for vote, task in tasks.items():
            decision = decisions[task.identity]
            trials = last_words(queries.trials_of(database, decision.task_id) if decision else ())
            if vote.count(decision, trials) and decision:
                searched.append(Searched(vote.subject, task, vote.baseline, decision, trials))
    return searched


class _Vote:
    def __init__(self, subject: KernelSubject) -> None:
        self.subject = subject
        self.baseline = STOCK
        self.is_open = True
        self._untried = list(subject.voters)  # as baselines, nor known to agree with one
        self._abstaining: set[Variant] = set()  # they cannot run, or are wrong whoever is right
        self._outvoted: set[Variant] = set()  # they agree with a baseline that had no majority
        self._failures: list[TrialRecord] = []
        self._rounds = 0
        if not self._untried:
            self._close("each of its configurations has been revoked")

    def next_task(self) -> Task:
        self.baseline = self._untried.pop(0)
        self._rounds += 1
        task = self.subject.task(self.baseline)
        self.subject.entry = replace(self.subject.entry, task=task.record.key)
        return task

    def count(self, decision: DecisionRecord | None, trials: Mapping[Variant, TrialRecord]) -> bool:
        """Is the baseline right? If not, and it is still open, another is to be tried."""
        if decision is None:
            self._close(NOT_REACHED, is_final=False)
        elif decision.stock_seconds is None or decision.stock_is_wrong:
            failure = TrialRecord("screen", None, "wrong", decision.note)
            self._pass_over(failure if decision.stock_is_wrong else trials.get(STOCK, failure))
        elif self.subject.specimen.has_reference or self._has_majority(trials):
            self.is_open = False
            if self._failures and self.subject.specimen.has_reference:
                note = f"{self.subject.voters[0]} is not used: {self._failures[0].reason}"
                self.subject.entry = replace(self.subject.entry, note=note)
            return True
        return False

    def _pass_over(self, failure: TrialRecord) -> None:
        self._abstaining.add(self.baseline)
        self._failures.append(failure)
        is_shared = failure.status == "inconclusive" or CANNOT_REBUILD in (failure.reason or "")
        if is_shared:
            self._close(f"skipped: {failure.reason}", is_final=failure.status == "inconclusive")
        elif not self._untried or self._rounds == _MOST_BASELINES:
            first = self._failures[0]
            what = "the kernel or reference=" if self.subject.specimen.has_reference else "it"
            advice = f"Correct {what}" if first.status == "wrong" else "Tune again to retry"
            note = f"skipped: no baseline passes; of the first, {first.reason}. {advice}"
            self._close(note, is_final=first.status == "wrong")

    def _has_majority(self, trials: Mapping[Variant, TrialRecord]) -> bool:
        # One that was revoked keeps the vote that it gave.
        voters = [*self.subject.voters, *(v for v in self.subject.choices.voters if v in trials)]
        tried = {voter: trials[voter] for voter in voters if voter in trials}
        self._abstaining |= {voter for voter, trial in tried.items() if _abstains(trial)}
        agreeing = {voter for voter, trial in tried.items() if trial.status == "ok"}
        voting = {voter for voter in voters if voter not in self._abstaining}
        if self.baseline not in tried:
            agreeing.add(self.baseline)
        if 2 * len(agreeing) > len(voting):
            return True
        if not tried.keys() >= voting - {self.baseline}:
            if len(agreeing) >= _LEAST_EARLY_VOTES and agreeing >= voting & tried.keys():
                return True
            self._close(NOT_REACHED, is_final=False)
            return False
        self._outvoted |= agreeing
        others = voting - self._outvoted
        self._untried = [voter for voter in self._untried if voter in others]
        if 2 * len(others) <= len(voting) or not self._untried or self._rounds == _MOST_BASELINES:
            self._close(
                f"skipped: no majority of its {len(voting)} configurations agrees on a result. If "
                "a block size is part of its meaning, list one; or give reference= to "
                "@tunesmith.autotune"
            )
        return False

    def _close(self, note: str, *, is_final: bool = True) -> None:
        self.is_open = False
        self.subject.entry = replace(self.subject.entry, note=note)
        if is_final:
            self.subject.finish(note)


def _abstains(trial: TrialRecord) -> bool:
    return trial.status != "ok" and (trial.status != "wrong" or is_plainly_wrong(trial.reason))
