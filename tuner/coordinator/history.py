"""A task's stored trials, as its search and its finals see them."""

from collections.abc import Sequence
from contextlib import suppress

from tunesmith.coordinator.task import Task, excess_memory
from tunesmith.search.trials import last_words
from tunesmith.space.variant import Variant
from tunesmith.storage import queries
from tunesmith.storage.database import Database
from tunesmith.storage.records import DecisionRecord, TrialRecord

NEAR_BEST = 1.15  # a screen is off by less than this nine times in ten


def latest_trials(database: Database, task_id: int, task: Task) -> dict[Variant, TrialRecord]:
    latest = last_words(queries.trials_of(database, task_id))
    return {variant: trial for variant, trial in latest.items() if task.holds(variant)}


def variants_in(decisions: Sequence[DecisionRecord], task: Task) -> list[Variant]:
    """Their winners that are in the task's space."""
    found = []
    for decision in decisions:
        with suppress(ValueError):
            found.append(Variant.from_json(decision.variant))
    return [variant for variant in dict.fromkeys(found) if task.holds(variant)]


def result_of(trial: TrialRecord) -> float | None:
    if not (trial.seconds and trial.stock_seconds):
        return None
    # Of near equals, prefer one that the whole graph cannot drop for its memory.
    return trial.seconds / trial.stock_seconds * (NEAR_BEST if excess_memory(trial) else 1)


def fallback_for(decision: DecisionRecord, task: Task, database: Database) -> TrialRecord | None:
    """If the winner needs more memory than stock: the fastest finalist that does not."""
    latest = latest_trials(database, decision.task_id, task)
    winner = latest.get(Variant.from_json(decision.variant))
    if not (winner and excess_memory(winner)):
        return None
    finals = [t for t in latest.values() if t.stage == "final" and not excess_memory(t)]
    best = min(finals, key=lambda trial: result_of(trial) or 1, default=None)
    return best if best and (result_of(best) or 1) < 1 else None
