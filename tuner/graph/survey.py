"""Running a graph an operator at a time: what flows between its nodes, and what each costs."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from tunesmith.graph import operators
from tunesmith.graph.dense_attention import fused_equivalent
from tunesmith.graph.evaluate import Values, call, evaluate
from tunesmith.graph.flex import FlexCall
from tunesmith.graph.ir import FOLLOWS_OPAQUE, GETITEM, Graph, Part
from tunesmith.graph.regions import needed_samples
from tunesmith.graph.samples import Remade, Sample, make_inputs, sample_of
from tunesmith.graph.spec import TensorSpec
from tunesmith.target import Target
from tunesmith.workers.errors import describe
from tunesmith.workers.timers import takes, time_once

_UNKNOWN = object()


@dataclass(frozen=True)
class Survey:
    samples: dict[int, Sample]
    seconds: dict[int, float]  # uncompiled, which is good enough to rank sites
    failures: dict[int, str]  # nodes that raise on remade values, as a Cholesky factor may

    def samples_for(self, part: Part) -> dict[int, Sample]:
        return {index: self.samples[origin] for index, origin in needed_samples(part).items()}


def survey(
    graph: Graph, captured: Mapping[int, Sample], wanted: Collection[int], target: Target
) -> Survey:
    """Floats that the script never showed us, such as a custom operator's, are made up."""
    target.activate()
    samples = {index: captured.get(index, Remade()) for index in wanted}
    seconds: dict[int, float] = {}
    failures: dict[int, str] = {}

    def made_up(index: int) -> Any:
        result = graph.nodes[index].result
        if isinstance(result, TensorSpec) and (index in captured or result.dtype.is_floating_point):
            return make_inputs([result], [captured.get(index, Remade())], seed=index)[0]
        return _UNKNOWN

    def step(index: int, args: list[Any], kwargs: dict[str, Any]) -> Any:
        node = graph.nodes[index]
        if node.is_input or node.opaque:
            return made_up(index)
        if any(values[operand] is _UNKNOWN for operand in node.operands):
            failures[index] = FOLLOWS_OPAQUE
            return made_up(index)
        try:
            result = call(graph, index, args, kwargs)  # the first call pays for loading kernels
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, IndexError, ValueError) as error:
            failures[index] = f"it fails on remade values ({describe(error)})"
            return made_up(index)
        taken = time_once(_to_time(graph, index, args, kwargs), target.device)
        if node.op != GETITEM and operators.is_uninitialised(operators.resolve(node.op)):
            result.zero_()
        if index in wanted and index not in seconds:
            samples[index] = sample_of(result)
        seconds[index] = min(seconds.get(index, taken), taken)
        return result

    for _ in takes(lambda: sum(seconds.values())):
        values: Values = {}
        torch.manual_seed(0)
        with torch.no_grad():
            evaluate(graph, values, graph.live, step, keep=())
    return Survey(samples, seconds, failures)


def _to_time(
    graph: Graph, index: int, args: list[Any], kwargs: dict[str, Any]
) -> Callable[[], object]:
    if (op := graph.nodes[index].op) not in operators.FLEX:
        return lambda: call(graph, index, args, kwargs)
    equivalent = fused_equivalent(FlexCall.of(op, args))
    equivalent()  # loads its kernels
    return equivalent
