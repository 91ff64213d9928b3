"""A case's function as a graph, which gives its float64 reference, its bytes and its FLOPs."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from tunesmith.capture.convert import convert
from tunesmith.compiler.trace import Trace
from tunesmith.graph import operators
from tunesmith.graph.ir import Graph
from tunesmith.graph.samples import Kept
from tunesmith.workers.compare import Distance, disagreement
from tunesmith.workers.protocol import Program

_ALIKE = Distance(0.25, 0.05)  # the same operators twice differ only by the order of atomic sums


class Traced(NamedTuple):
    graph: Graph
    constants: Sequence[Tensor]  # the graph's inputs after the program's own


def traced(program: Program, inputs: Sequence[Tensor], others: Sequence[Tensor]) -> Traced | None:
    """None unless ATen operators are all that it does, as its results on `others` show."""
    try:
        module = make_fx(lambda *given: program(given))(*inputs)
        targets = (node.target for node in module.graph.nodes)
        if any(hasattr(op, "_schema") and operators.mutates(op) for op in targets):
            module = make_fx(torch.func.functionalize(module))(*inputs)
        # Floats can be made up, so only the others need the cost of a sample.
        nodes = enumerate(module.graph.find_nodes(op="placeholder"))
        places = {node: at for at, node in nodes if not inputs[at].is_floating_point()}
        graph, samples, _ = convert(Trace(module, None, inputs, places, ()))
        if any(graph.nodes[index].opaque for index in graph.live):
            return None
        # A trace misses what goes round the dispatcher, as a Triton kernel does.
        replayed = module(*(each.clone() for each in others))
        if any(disagreement(*pair, _ALIKE) for pair in zip(replayed, program(others), strict=True)):
            return None
    except torch.OutOfMemoryError:
        raise
    except Exception:  # it has run untraced, so the fault is not its own
        return None
    kept = ((graph.spec(index), samples[index]) for index in graph.inputs[len(inputs) :])
    return Traced(
        graph, [spec.holding(each.values) for spec, each in kept if isinstance(each, Kept)]
    )
