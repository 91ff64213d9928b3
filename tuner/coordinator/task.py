"""Tasks, and the places in a graph that they stand for."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from tunesmith.search.completing import Completed
from tunesmith.space.space import Space
from tunesmith.space.variant import STOCK, Variant
from tunesmith.storage.records import Stage, TaskRecord, TrialRecord
from tunesmith.target import Target
from tunesmith.workers.contest import Contest
from tunesmith.workers.protocol import Candidate, Outcome, Problem

if TYPE_CHECKING:
    from tunesmith.coordinator.services import Services
    from tunesmith.coordinator.stake import Stake

_MEMORY_ALLOWANCE = 0.02


@dataclass(frozen=True)
class Task:
    record: TaskRecord
    target: Target
    space: Space
    problem: Problem
    candidate: Callable[[Variant], Candidate]
    # Users' rules meet the special values in their first trial, and the others only if they win.
    distrusted: frozenset[str] = frozenset()
    stock: Variant = STOCK  # a space of structures holds stock's among its points
    # Gives a point the inner choices that it is to be compared with.
    complete: Callable[[Variant, Contest, "Services", "Stake"], Awaitable[Completed]] | None = None
    # Equal for tasks that can run each other's binaries. Each is then timed on all of them.
    binaries: str | None = None
    required: tuple[Variant, ...] = ()  # tried first, and all of them, whatever the search expects
    tolerance: float = 1.0  # times the usual gain that a further trial must promise
    is_rough: bool = False  # its search is a quick one, which does not spare another its own

    @property
    def searches(self) -> list[str]:
        """What a decision's `searched` may say for it to be final. The first is its own."""
        return [f"{self.space.key} roughly"] * self.is_rough + [self.space.key]

    def holds(self, variant: Variant) -> bool:
        return (variant.outer if self.complete else variant) in self.space

    @property
    def identity(self) -> tuple[str, str]:
        return self.target.key, self.record.key

    @cached_property
    def lease(self) -> str:
        return " ".join(["task", *self.identity])


@dataclass(frozen=True)
class Use:
    """A site of one graph, and the task whose decision it takes."""

    site_key: str
    occurrences: int  # in one call of the graph
    seconds: float  # a rough figure, for all of them
    task: Task
    present: Variant = STOCK  # what the site does now, where the plan does not say


def trial_record(stage: Stage, variant: object, outcome: Outcome) -> TrialRecord:
    return TrialRecord(
        stage,
        variant,
        outcome.status,
        outcome.reason,
        outcome.seconds,
        outcome.baseline_seconds,
        outcome.spread,
        outcome.peak_bytes,
        outcome.baseline_peak_bytes,
        outcome.build_seconds,
        list(outcome.samples) or None,
        dict(outcome.conditions or {}) or None,
        dict(outcome.build or {}) or None,
    )


def excess_memory(trial: TrialRecord | Outcome) -> float | None:
    """How far its peak exceeds stock's, as a fraction, if that is more than a plan may add."""
    stock = trial.baseline_peak_bytes if isinstance(trial, Outcome) else trial.stock_peak_bytes
    more = (trial.peak_bytes or 0) / (stock or 1) - 1
    return more if more > _MEMORY_ALLOWANCE else None
