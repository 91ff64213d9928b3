"""Shapes from a workload: each different call that it makes of an operator."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tunesmith.bench.cases import Arguments, as_json
from tunesmith.bench.suite import Benchmark
from tunesmith.capture.workload import Workload
from tunesmith.errors import TunesmithError
from tunesmith.graph import operators
from tunesmith.graph.ir import Graph, map_refs
from tunesmith.graph.regions import operator_nodes
from tunesmith.graph.samples import Sample, make_inputs
from tunesmith.graph.site import Site
from tunesmith.graph.spec import TensorSpec
from tunesmith.graph.survey import Survey, survey
from tunesmith.target import Target
from tunesmith.workers.errors import TrialError
from tunesmith.workers.pool import Pool


@dataclass(frozen=True)
class CapturedCall:
    parameters: Mapping[str, Any]
    given: Arguments  # with a reference for each tensor
    specs: Mapping[int, TensorSpec]  # by what refers to them
    samples: Sequence[Sample]

    def arguments(self, benchmark: Benchmark, device: str, seed: int) -> Arguments:
        inputs = make_inputs([*self.specs.values()], self.samples, seed)
        made = dict(zip(self.specs, inputs, strict=True))
        args, kwargs = map_refs(self.given, made.get)
        return args, kwargs


async def captured_calls(
    benchmark: Benchmark, workload: Workload, target: Target, pool: Pool
) -> list[CapturedCall]:
    """Indices and masks keep their values, and other tensors their mean, spread and range."""
    calls: dict[str, CapturedCall] = {}
    wanted, seen = str(benchmark.function), set()
    for captured in workload.graphs:
        if not (graph := captured.graph) or captured.target.device != target.device:
            continue
        ops = {index: graph.nodes[index].op for index in operator_nodes(graph)}
        seen |= {op.rpartition(".")[0] for op in ops.values()}
        if sites := [i for i, op in ops.items() if wanted in (op, op.rpartition(".")[0])]:
            operands = {operand for index in sites for operand in graph.nodes[index].operands}
            try:
                found: Survey = await pool.inspect(
                    survey, graph, captured.samples, operands, target
                )
            except TrialError as error:
                raise TunesmithError(f"A worker cannot run {captured.name}: {error}") from None
            for index in (index for index in sites if index not in found.failures):
                key = Site.of_node(graph, index).key
                calls.setdefault(key, _call(graph, index, found.samples))
    if not calls:
        raise TunesmithError(
            f"{benchmark.name} has no inputs, so it must be an operator that {workload.name} "
            f"compiles for {target.device}: {', '.join(sorted(seen - {''})) or 'there is none'}.",
            2,
        )
    return [*calls.values()]


def _call(graph: Graph, index: int, samples: Mapping[int, Sample]) -> CapturedCall:
    node = graph.nodes[index]
    defaults = operators.bind(operators.resolve(node.op), (), {})
    given = Site.of_node(graph, index).arguments
    return CapturedCall(
        {name: _described(value) for name, value in given.items() if value != defaults[name]},
        (node.args, node.kwargs),
        {operand: graph.spec(operand) for operand in node.operands},
        [samples[operand] for operand in node.operands],
    )


def _described(value: Any) -> Any:
    if isinstance(value, TensorSpec):
        strides = "" if value.empty("meta").is_contiguous() else ",".join(map(str, value.stride))
        return f"{value}/{strides}".removesuffix("/")
    is_list = isinstance(value, Sequence) and not isinstance(value, str)
    return [*map(_described, value)] if is_list else as_json(value)
