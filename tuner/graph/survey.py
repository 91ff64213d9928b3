"""One run of a graph, an operator at a time: what flows between its nodes, and what each costs."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from tunesmith.graph.evaluate import call, evaluate
from tunesmith.graph.ir import Graph
from tunesmith.graph.samples import Remade, Sample, make_inputs, sample_of
from tunesmith.graph.spec import TensorSpec
from tunesmith.target import Target
from tunesmith.workers.timers import synchronize


@dataclass(frozen=True)
class Survey:
    samples: dict[int, Sample]
    seconds: dict[int, float]  # uncompiled, which is good enough to rank sites


def survey(
    graph: Graph, captured: Mapping[int, Sample], wanted: Collection[int], target: Target
) -> Survey:
    """Floats that the script never showed us, such as a custom operator's, are made up."""
    target.activate()
    torch.manual_seed(0)
    given = [
        index
        for index, node in enumerate(graph.nodes)
        if (node.is_input or node.opaque) and isinstance(node.result, TensorSpec)
        if index in captured or node.result.dtype.is_floating_point
    ]
    samples = {index: captured.get(index, Remade()) for index in given}
    tensors = make_inputs([graph.spec(index) for index in given], list(samples.values()), seed=0)
    values = dict(zip(given, tensors, strict=True))
    del tensors
    seconds: dict[int, float] = {}

    def timed(index: int, args: list[Any], kwargs: dict[str, Any]) -> Any:
        result = call(graph, index, args, kwargs)  # the first call pays for loading kernels
        synchronize(target.device)
        started = time.perf_counter()
        call(graph, index, args, kwargs)
        synchronize(target.device)
        seconds[index] = time.perf_counter() - started
        if index in wanted:
            samples[index] = sample_of(result)
        return result

    runnable = [i for i in graph.live if not (graph.nodes[i].opaque or graph.nodes[i].is_input)]
    with torch.no_grad():
        evaluate(graph, values, runnable, timed, keep=())
    return Survey({index: samples.get(index, Remade()) for index in wanted}, seconds)
