"""A graph, or a region of one, as a problem for the workers."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from tunesmith.compiler import generated_code, kernels, replay
from tunesmith.compiler.caches import collecting_artifacts, hash_compilers
from tunesmith.compiler.measuring import WouldBenchmark, forbidding_benchmarks
from tunesmith.compiler.rewrites import Rewrites
from tunesmith.devices import device_type, is_accelerator
from tunesmith.digest import digest
from tunesmith.graph.ir import Graph
from tunesmith.graph.operators import is_product
from tunesmith.graph.reference import reference
from tunesmith.graph.regions import with_fixed_noise
from tunesmith.graph.samples import Sample, make_inputs
from tunesmith.graph.spec import TensorSpec, coarsest_epsilon
from tunesmith.lookup.plan import Plan
from tunesmith.rules.registry import Rules
from tunesmith.target import Target
from tunesmith.workers.protocol import Build, Programs, Reference, SpecialCase, Timing

_TF32_EPSILON = 2.0**-10


def warm_up(device: str) -> None:
    """For the workers that preload this module."""
    kernels.use_inductors_assembler()
    hash_compilers()


@dataclass(frozen=True)
class GraphCandidate:
    graph: Graph
    target: Target
    options: Mapping[str, Any]
    plan: Plan
    rules: Rules
    sizing: replay.Sizing

    @property
    def key(self) -> str:
        return self.plan.key

    @property
    def rewrites(self) -> Rewrites:
        """By the way that lookup takes: stored form, validation, application."""
        return Plan.from_json(self.plan.to_json()).rewrites(self.rules)

    @property
    def build_key(self) -> str:
        graph, sizing = self.graph, self.sizing
        sizes = [[*map(int, graph.sizes)], sizing.hints, [*sizing.weights.items()]]
        settings = [self.target.key, repr(sorted(self.options.items()))]
        return digest(self.key, graph.key, graph.provenance.to_json(), sizes, settings)

    @property
    def build_kind(self) -> str:
        """A template, say, takes far longer to compile than a plain rule."""
        chosen = self.plan.choices.values()
        parts = (part for variant in chosen for _, part in variant.parts())
        names = {
            (part.name, *(value for _, value in part.settings if isinstance(value, str)))
            for part in parts
        }
        return digest(self.graph.key, sorted(names))

    @property
    def builds_beside_device(self) -> bool:
        return True

    def build(self) -> Build:
        # Inductor asks the GPU about itself, and max-autotune times kernels on it.
        benchmarks = any(self.options[name] for name in ("max_autotune", "max_autotune_gemm"))
        device = self.target.device
        if (benchmarks and is_accelerator(device)) or not device_type(device).is_available():
            return Build()
        self.target.activate()
        # Here a benchmark would disturb the trials, and they it. The device's worker has its turn.
        with suppress(WouldBenchmark), forbidding_benchmarks():
            with collecting_artifacts() as artifacts, generated_code.recording() as code:
                timed, checked, _ = self._compile()
            modules = (1 + bool(self.graph.gradients)) * (1 + (checked is not timed))
            artifact, binary = b"".join(artifacts), code.digest(modules)
            return Build(artifact, binary, from_cache=code.from_cache, listing=code.listing)
        return Build()

    def load(self, artifact: bytes) -> Programs:
        if artifact:
            torch.compiler.load_cache_artifacts(artifact)
        return self._compile()

    def _compile(self) -> Programs:
        timed = replay.compile_graph(self.graph, self.options, self.rewrites, self.sizing)
        fixed = with_fixed_noise(self.graph)
        if fixed.key == self.graph.key:
            return Programs(timed, timed)
        return Programs(
            timed, replay.compile_graph(fixed, self.options, self.rewrites, self.sizing)
        )


@dataclass(frozen=True)
class GraphProblem:
    graph: Graph
    target: Target
    options: Mapping[str, Any]
    samples: Mapping[int, Sample]  # by node, for inputs and random numbers
    timing: Timing
    special_cases: Sequence[SpecialCase] = ()
    sizing: replay.Sizing = field(default_factory=replay.Sizing)

    @property
    def device(self) -> str:
        return self.target.device

    @property
    def baseline(self) -> GraphCandidate:
        return self.candidate(Plan(), {})

    def candidate(self, plan: Plan, rules: Rules) -> GraphCandidate:
        # Stock is the baseline however few of the calls its code is valid for.
        sizing = self.sizing if plan.choices else replace(self.sizing, weights={})
        used = plan.rules_in(rules)
        return GraphCandidate(self.graph, self.target, self.options, plan, used, sizing)

    @cached_property
    def _checked(self) -> Graph:
        return with_fixed_noise(self.graph)

    @property
    def epsilon(self) -> float:
        results = (node.result for node in self.graph.nodes)
        coarsest = coarsest_epsilon(r for r in results if isinstance(r, TensorSpec))
        ops = {node.op for node in self.graph.nodes}
        in_products = self.target.matmul_precision != "highest" and any(map(is_product, ops))
        in_convolutions = self.target.convolution_tf32 and any("convolution" in op for op in ops)
        return max(coarsest, _TF32_EPSILON if in_products or in_convolutions else 0.0)

    def activate(self) -> None:
        self.target.activate()

    def inputs(self, seed: int, *, timed: bool = False) -> list[Tensor]:
        graph = self.graph if timed else self._checked
        specs = [graph.spec(index) for index in graph.inputs]
        return make_inputs(specs, [self.samples[index] for index in graph.inputs], seed)

    def reference(self, inputs: Sequence[Tensor], *, exact: bool) -> Reference | None:
        return reference(self._checked, inputs, self.device, exact=exact)
