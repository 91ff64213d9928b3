"""Running a graph once to find its kernels, their real arguments, and stock's launches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from tunesmith.codegen.problem import KernelCall, KernelProblem
from tunesmith.codegen.source import MARK, KernelSource
from tunesmith.compiler import kernels, replay
from tunesmith.graph.problem import GraphCandidate, GraphProblem
from tunesmith.graph.samples import Remade, sample_of
from tunesmith.graph.spec import TensorSpec
from tunesmith.workers.timers import time_once


@dataclass
class HarvestedKernel:
    name: str
    problem: KernelProblem
    stock_launch: dict[str, int]
    launches: int = 0
    seconds: float = 0.0  # over all launches, with their overhead: enough to rank kernels


def harvest(problem: GraphProblem, candidate: GraphCandidate) -> list[HarvestedKernel]:
    sources: dict[str, KernelSource] = {}
    found: dict[str, HarvestedKernel] = {}

    def mark(text: str) -> str:
        if (source := KernelSource.if_tunable(text)) is None:
            return text
        sources[source.key] = source
        return source.marked()

    def watch(kernel: Any, args: Sequence[Any], launch: Callable[[], Any]) -> None:
        metadata = kernels.metadata_of(kernel)
        key = metadata.get(MARK)
        if key in sources and key not in found:
            found[key] = HarvestedKernel(
                metadata["kernel_name"],
                _problem(sources[key], args, problem),
                kernels.launch_of(kernel),
            )
        seconds = time_once(launch, problem.device)
        if key in found:
            found[key].launches += 1
            found[key].seconds += seconds

    problem.activate()
    with replay.bypassing_caches():
        rewrites = replace(candidate.rewrites, edit_kernel=mark)
        program = replay.compile_graph(problem.graph, problem.options, rewrites)
    program(problem.inputs(0, timed=True))  # stock settles on its launches
    with kernels.watching_launches(watch):
        program(problem.inputs(0, timed=True))
    return list(found.values())


def _problem(source: KernelSource, args: Sequence[Any], graph: GraphProblem) -> KernelProblem:
    call = KernelCall(source, [TensorSpec.of(arg) or arg for arg in args], graph.target)
    tensors = zip(call.tensors, [arg for arg in args if isinstance(arg, Tensor)], strict=True)
    samples = [Remade() if call.overwrites(name) else sample_of(arg) for name, arg in tensors]
    return KernelProblem(call, samples)
