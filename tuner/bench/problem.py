"""One case as a problem for the workers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from tunesmith.bench.cases import Case
from tunesmith.bench.providers import ProviderCandidate, harness_of
from tunesmith.bench.tracing import Traced, traced
from tunesmith.devices import device_type
from tunesmith.devices.base import Timer
from tunesmith.graph.problem import GraphProblem
from tunesmith.graph.reference import can_widen, fits, reference
from tunesmith.profile.roofline import demands_of
from tunesmith.target import Target
from tunesmith.workers.errors import TrialError
from tunesmith.workers.protocol import Programs, Reference, SpecialCase, Timing

# Eager sums in a tree and rounds its functions well. A right kernel need do neither.
_TOLERANCE = 1e-4
_UNJOINED = 'it leaves work on another CUDA stream: wait for that stream, or use timing="wall"'
_UNUSED_SEED = 2  # by checks and timings, so that no freed memory holds its results


@dataclass(frozen=True)
class CaseProblem:
    case: Case
    target: Target
    database: str = field(repr=False)
    special_cases: Sequence[SpecialCase] = ()

    @property
    def device(self) -> str:
        return self.target.device

    @property
    def timing(self) -> Timing:
        return self.case.benchmark.timing

    @property
    def baseline(self) -> ProviderCandidate:
        return self.candidate(None)

    def candidate(self, name: str | None) -> ProviderCandidate:
        return ProviderCandidate(self.case, name, self.target, self.database)

    @cached_property
    def epsilon(self) -> float:
        if self.traced:
            return GraphProblem(self.traced.graph, self.target, {}, {}, self.timing).epsilon
        inputs = self.inputs(0)
        tensors = [*inputs, *self.baseline.load(b"").checked(inputs)]
        return max((torch.finfo(t.dtype).eps for t in tensors if t.is_floating_point()), default=0)

    @property
    def tolerance(self) -> float:
        if (given := self.case.benchmark.tolerance) is not None:
            return given
        half_digits = math.sqrt(self.epsilon)
        graph = self.traced.graph if self.traced else None
        is_exact = graph is not None and can_widen(graph, self.device) and fits(graph, self.device)
        return min(half_digits, _TOLERANCE) if is_exact else half_digits

    def activate(self) -> None:
        self.target.activate()

    def inputs(self, seed: int, *, timed: bool = False) -> list[Tensor]:
        return harness_of(self.case, self.target).inputs(seed)

    def reference(self, inputs: Sequence[Tensor], *, exact: bool) -> Reference | None:
        if self.traced is None:
            return None
        graph, constants = self.traced
        return reference(graph, [*inputs, *constants], self.device, exact=exact)

    @cached_property
    def traced(self) -> Traced | None:
        program = harness_of(self.case, self.target).checked(self.case.benchmark.function)
        return traced(program, self.inputs(0), self.inputs(_UNUSED_SEED))


class Facts(NamedTuple):
    compile_seconds: float
    remark: str | None
    demands: dict[str, int] | None  # by ceiling; None if the function is not ATen's alone


def facts_of(problem: CaseProblem, candidate: ProviderCandidate, artifact: bytes) -> Facts:
    """In the process that owns the device, which keeps the candidate loaded."""
    problem.activate()
    if timer := device_type(problem.device).timers.get(problem.timing):
        _require_one_stream(timer, candidate.load(artifact), problem.inputs(0))
    return Facts(
        candidate.compile_seconds(artifact),
        candidate.loaded(artifact).remark,
        problem.traced and demands_of(problem.traced.graph, problem.target),
    )


def _require_one_stream(timer: Timer, programs: Programs, inputs: Sequence[Tensor]) -> None:
    def call() -> None:
        if programs.restore:
            programs.restore(inputs)
        programs.timed(inputs)

    if timer.misses_work(call):
        raise TrialError("inconclusive", _UNJOINED)
