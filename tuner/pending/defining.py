"""A graph's definition: all that it takes to tune it without its program."""

import json
from collections.abc import Callable
from dataclasses import replace

import torch

from tunesmith.capture.convert import convert_without_values
from tunesmith.capture.workload import CapturedGraph
from tunesmith.compiler.compilation import Compilation
from tunesmith.compiler.options import changed_in
from tunesmith.compiler.trace import private_copy, trace
from tunesmith.graph import operators
from tunesmith.graph.ir import Graph
from tunesmith.graph.spec import TensorSpec
from tunesmith.pending.codec import graph_to_json
from tunesmith.storage.misses import MOST_BYTES, Definition


def prepare_definition(compilation: Compilation) -> Callable[[], Definition]:
    """Before stock compiles the graph, which changes it. The trace is for afterwards."""
    captured, sizes = CapturedGraph.of(compilation), compilation.sizes
    module = private_copy(compilation.flat_module)
    # In place of each input, so that no value can be read.
    blanks = [torch.empty(0, device="meta")] * len(compilation.flat_inputs)

    def define() -> Definition:
        try:
            with torch.set_grad_enabled(torch.is_grad_enabled() and not captured.exported):
                graph = convert_without_values(trace(module, blanks, sizes))
        except Exception as error:  # whose text might quote a tensor
            return Definition(obstacle=f"it cannot be traced again ({type(error).__name__})")
        graph = replace(graph, runs_backward=bool(graph.gradients))
        return graph_definition(replace(captured, graph=graph), sizes.measured)

    return define


def graph_definition(captured: CapturedGraph, measured: int) -> Definition:
    """The first `measured` of its symbols set the sizes of tensors."""
    graph = captured.graph
    assert graph
    weight = _bytes_moved(graph)
    if any(node.op in operators.FLEX and not node.opaque for node in graph.nodes):
        return Definition(None, weight, "flex attention's speed depends on its block mask")
    if captured.exported and graph.sizes:
        return Definition(None, weight, "it is exported with dynamic sizes")
    try:
        data = {
            "graph": graph_to_json(graph),
            "measured": measured,
            "exported": captured.exported,
            "program": captured.program,
            "options": captured.options,
            "changed": changed_in(captured.options),
        }
        if len(json.dumps(data)) > MOST_BYTES:
            raise TypeError(f"its definition is longer than {MOST_BYTES >> 20} MiB")
    except TypeError as error:
        return Definition(None, weight, str(error))
    return Definition(data, weight)


def _bytes_moved(graph: Graph) -> float:
    touched = (index for user in graph.live for index in (user, *graph.nodes[user].operands))
    results = (graph.nodes[index].result for index in touched)
    return float(sum(r.numel * r.dtype.itemsize for r in results if isinstance(r, TensorSpec)))
