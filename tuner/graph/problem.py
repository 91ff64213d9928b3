"""A graph, or a region of one, as a problem for the workers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tunesmith.compiler import replay
from tunesmith.compiler.rewrites import Rewrites
from tunesmith.graph.ir import Graph
from tunesmith.graph.reference import reference
from tunesmith.graph.samples import Sample, make_inputs
from tunesmith.graph.spec import TensorSpec, coarsest_epsilon
from tunesmith.lookup.plan import Plan
from tunesmith.rules.registry import Rules
from tunesmith.target import Target
from tunesmith.workers.protocol import Program, Reference, Timing

_TF32_EPSILON = 2.0**-10


@dataclass(frozen=True)
class GraphCandidate:
    graph: Graph
    target: Target
    options: Mapping[str, Any]
    plan: Plan
    rules: Rules

    @property
    def key(self) -> str:
        return self.plan.key

    @property
    def rewrites(self) -> Rewrites:
        """By the way that lookup takes: stored form, validation, application."""
        return Plan.from_json(self.plan.to_json()).rewrites(self.rules)

    def build(self) -> bytes:
        if self.target.device == "cuda" and not torch.cuda.is_available():
            return b""  # Inductor asks the device about itself, so the device's worker compiles
        self.target.activate()
        with replay.collecting_artifacts() as artifacts:
            replay.compile_graph(self.graph, self.options, self.rewrites)
        return b"".join(artifacts)

    def load(self, artifact: bytes) -> Program:
        if artifact:
            torch.compiler.load_cache_artifacts(artifact)
        return replay.compile_graph(self.graph, self.options, self.rewrites)


@dataclass(frozen=True)
class GraphProblem:
    graph: Graph
    target: Target
    options: Mapping[str, Any]
    samples: Sequence[Sample]
    timing: Timing

    @property
    def device(self) -> str:
        return self.target.device

    @property
    def baseline(self) -> GraphCandidate:
        return self.candidate(Plan(), {})

    def candidate(self, plan: Plan, rules: Rules) -> GraphCandidate:
        return GraphCandidate(self.graph, self.target, self.options, plan, plan.rules_in(rules))

    @property
    def epsilon(self) -> float:
        results = (node.result for node in self.graph.nodes)
        allows_tf32 = self.target.matmul_precision != "highest" or self.target.convolution_tf32
        coarsest = coarsest_epsilon(r for r in results if isinstance(r, TensorSpec))
        return max(coarsest, _TF32_EPSILON if allows_tf32 else 0.0)

    def activate(self) -> None:
        self.target.activate()

    def inputs(self, seed: int) -> list[Tensor]:
        return make_inputs([self.graph.spec(i) for i in self.graph.inputs], self.samples, seed)

    def reference(self, inputs: Sequence[Tensor], *, exact: bool) -> Reference | None:
        return reference(self.graph, inputs, self.device, exact=exact)
