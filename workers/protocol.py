"""What workers run, and what they answer. They know nothing of rules or search."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tunesmith.devices import Timing as Timing
from tunesmith.workers.errors import Status

if TYPE_CHECKING:
    from torch import Tensor

Program = Callable[[Sequence["Tensor"]], Sequence["Tensor"]]


class Programs(NamedTuple):
    """The same function twice, unless the candidate draws random numbers."""

    timed: Program
    checked: Program  # takes those numbers as inputs
    # Undoes what `timed` did to its inputs. It is called before each timed call, and is not timed.
    restore: Callable[[Sequence[Tensor]], None] | None = None


@dataclass(frozen=True)
class Build:
    artifact: bytes = b""  # whatever spares `load` the work, on any node
    binary: str | None = None  # a digest of the machine code; equal ones are timed once
    # As far as they are known: "shared_bytes", "registers", "spills".
    resources: Mapping[str, int] = field(default_factory=dict)
    from_cache: bool = False  # so its time says nothing of how long its like take to compile
    listing: str = ""  # its generated code, for people to read


class Target(Protocol):
    """The kind of device that a pool is for. Trial processes start with its module imported."""

    @property
    def device(self) -> str: ...

    @property
    def model(self) -> str: ...

    @property
    def threads(self) -> int | None:
        """That a program runs on, if the device is a CPU."""

    @property
    def environment(self) -> Mapping[str, str]:
        """Variables that a process must start with."""

    def activate(self) -> None:
        """Raises, saying what differs, in a process that has another kind of device."""


class Candidate(Protocol):
    """One way to compute a problem. It is pickled, so it holds plain data.

    It may have a `build_kind`: a string shared by those whose compiles take about as long.
    Otherwise it is compared with the other candidates of its problem. With a true
    `builds_beside_device`, it is built only where a device of the target's model can be seen.
    """

    @property
    def key(self) -> str: ...

    @property
    def build_key(self) -> str | None:
        """Equal for candidates of any problem that one build serves. None if it is not shared."""

    def build(self) -> Build:
        """Compile on a CPU core."""

    def load(self, artifact: bytes) -> Programs:
        """Get ready to run on this process's device. It must work with an empty artifact."""


@dataclass(frozen=True)
class Selection:
    """Says that an output holds indices into `source`, so that equal picks count as equal."""

    source: Tensor
    dim: int | None  # None: into the flattened tensor
    first_of_ties: bool
    epsilon: float  # how far rounding can move the source; 0 if it is an input


@dataclass(frozen=True)
class Reference:
    outputs: Sequence[Tensor]
    selections: Mapping[int, Selection] = field(default_factory=dict)


@dataclass(frozen=True)
class SpecialCase:
    name: str  # such as "NaN"
    alter: Callable[[Sequence[Tensor]], None]  # writes them into ordinary inputs
    has_infinities: bool


class Problem(Protocol):
    """Inputs, right answers and a baseline: what candidates compete on.

    With no reference it may have `allowances`: how far each output may be from the baseline's.
    It may have a `tolerance`: a relative error that any floating-point output is allowed.
    """

    @property
    def device(self) -> str: ...

    @property
    def timing(self) -> Timing: ...

    @property
    def baseline(self) -> Candidate: ...

    @property
    def epsilon(self) -> float:
        """Of the coarsest floating-point arithmetic that the problem may use."""

    @property
    def special_cases(self) -> Sequence[SpecialCase]:
        """Further inputs on which a winner must be right."""

    def activate(self) -> None:
        """Set this process up: threads, precision, determinism."""

    def inputs(self, seed: int, *, timed: bool = False) -> list[Tensor]:
        """New tensors, the same for the same seed. A program may write to them."""

    def reference(self, inputs: Sequence[Tensor], *, exact: bool) -> Reference | None:
        """The answer in float64 or, if not `exact`, as plain arithmetic rounds it.

        With None, the baseline's outputs stand in for it.
        """


@dataclass(frozen=True)
class Baseline:
    seconds: float
    fault: str | None  # how it disagrees with the reference, if it does


@dataclass(frozen=True)
class Outcome:
    """One candidate's result. Its time and the baseline's were taken together."""

    status: Status
    reason: str | None = None
    seconds: float | None = None
    baseline_seconds: float | None = None
    spread: float | None = None  # interquartile range over the median
    build_seconds: float | None = None
    peak_bytes: int | None = None
    baseline_peak_bytes: int | None = None
    samples: Sequence[float] = ()  # seconds
    conditions: Mapping[str, Any] | None = None  # "method", "cache", and the device's clocks
    build: Mapping[str, Any] | None = None  # "binary", and its resources
    # Only a duel says these.
    beats_incumbent: bool = False
    loses_to_incumbent: bool = False
    saving: float = 0.0  # seconds, against the incumbent
