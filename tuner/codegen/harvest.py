"""Running a graph to find its kernels, their real arguments, and their present launches."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from torch import Tensor

from tunesmith.codegen import measured
from tunesmith.codegen.problem import KernelCall, KernelProblem
from tunesmith.codegen.source import KernelSource
from tunesmith.compiler import kernels
from tunesmith.compiler.caches import bypassing_caches
from tunesmith.compiler.rewrites import Rewrites
from tunesmith.graph.problem import GraphCandidate, GraphProblem
from tunesmith.graph.samples import Remade, sample_of
from tunesmith.graph.spec import TensorSpec
from tunesmith.space.variant import Variant
from tunesmith.workers.timers import takes, time_once


@dataclass
class HarvestedKernel:
    name: str
    problem: KernelProblem
    launch: dict[str, int]  # the plan's, or the one that stock settled on
    launches: int = 0
    seconds: float = 0.0  # over all launches, with their overhead: enough to rank kernels


@dataclass(frozen=True)
class Marked(GraphCandidate):
    """Its kernels carry their sources through torch's caches, so a builder can compile it."""

    @classmethod
    def of(cls, candidate: GraphCandidate) -> "Marked":
        return cls(**vars(candidate))

    @property
    def key(self) -> str:
        return f"{super().key}-marked"

    @property
    def rewrites(self) -> Rewrites:
        plain = super().rewrites
        return replace(plain, tag=self.key, edit_kernel=partial(_mark, plain.edit_kernel))


def _mark(edit: kernels.SourceEditor | None, text: str) -> str:
    source, edited = KernelSource.if_tunable(text), edit(text) if edit else text
    return source.marking(edited) if source else edited


def harvest(problem: GraphProblem, marked: Marked, artifact: bytes = b"") -> list[HarvestedKernel]:
    found: dict[str, HarvestedKernel] = {}
    run: dict[str, list[float]] = defaultdict(list)  # each launch's seconds, by kernel

    def watch(kernel: Any, args: Sequence[Any], launch: Callable[[], Any]) -> None:
        metadata = kernels.metadata_of(kernel)
        source = KernelSource.from_mark(metadata)
        if source and source.key not in found:
            alone = _problem(source, args, problem)
            settled = kernels.launch_of(kernel)
            found[source.key] = HarvestedKernel(metadata["kernel_name"], alone, settled)
        seconds = time_once(launch, problem.device)
        if source:
            run[source.key].append(seconds)

    problem.activate()
    program = marked.load(artifact).timed
    program(problem.inputs(0, timed=True))  # stock settles on its launches
    with kernels.watching_launches(watch):
        for _ in takes(lambda: sum(kernel.seconds for kernel in found.values())):
            program(problem.inputs(0, timed=True))
            while run:
                key, launches = run.popitem()
                kernel = found[key]
                kernel.seconds = min(kernel.seconds or math.inf, sum(launches))
                kernel.launches = len(launches)
    return list(found.values())


def harvest_afresh(
    problem: GraphProblem, candidate: GraphCandidate
) -> tuple[list[HarvestedKernel], dict[str, Variant]]:
    """With the choices that stock benchmarks as it compiles, which a cached graph would hide."""
    with bypassing_caches(), measured.recording() as choices:
        return harvest(problem, Marked.of(candidate)), choices


def _problem(source: KernelSource, args: Sequence[Any], graph: GraphProblem) -> KernelProblem:
    call = KernelCall(source, [TensorSpec.of(arg) or arg for arg in args], graph.target)
    tensors = zip(call.tensors, [arg for arg in args if isinstance(arg, Tensor)], strict=True)
    samples = [Remade() if call.overwrites(name) else sample_of(arg) for name, arg in tensors]
    return KernelProblem(call, samples)
