"""Rows as plain values. Field names are column names."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol

Stage = Literal["screen", "heat", "final", "confirm"]
MISS = "miss"  # the kind of task that a lookup left, before format 0004
WRONG = "wrong"  # the status of a trial that failed its check
REVOKED = "revoked"  # and of one that stands for the user's word against its variant


class Target(Protocol):
    @property
    def key(self) -> str: ...

    def to_json(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class TaskRecord:
    key: str
    kind: str
    label: str
    definition: Any
    family: str | None = None  # equal for tasks that differ only in their sizes
    sizes: dict[str, int] | None = None  # by name
    demands: dict[str, int] | None = None  # bytes and FLOPs, by the name of their ceiling


@dataclass(frozen=True)
class TrialRecord:
    stage: Stage
    variant: Any
    status: str
    reason: str | None = None
    seconds: float | None = None
    stock_seconds: float | None = None
    spread: float | None = None
    peak_bytes: int | None = None
    stock_peak_bytes: int | None = None
    build_seconds: float | None = None
    samples: list[float] | None = None  # seconds
    conditions: dict[str, Any] | None = None  # how it was timed: method, cache state, clocks
    build: dict[str, Any] | None = None  # its binary's digest, and the resources that it takes


@dataclass(frozen=True)
class DecisionRecord:
    task_id: int
    variant: Any
    searched: str | None = None
    trial_id: int | None = None
    seconds: float | None = None
    stock_seconds: float | None = None
    stock_is_wrong: bool = False
    note: str | None = None
    id: int | None = None


@dataclass(frozen=True)
class SiteRecord:
    site_key: str
    label: str
    occurrences: int
    decision_id: int | None = None
    note: str | None = None


@dataclass(frozen=True)
class ChoiceRecord:
    """What a plan applies at a site. That may be a fallback, and not its decision's winner."""

    plan_id: int
    site_key: str
    label: str
    decision_id: int
    task_id: int
    variant: Any


@dataclass(frozen=True)
class PlanRecord:
    graph_key: str
    label: str
    choices: Any
    searched: str | None = None
    seconds: float | None = None
    stock_seconds: float | None = None
    note: str | None = None
    id: int | None = None
