"""Whether Inductor moves a graph's convolutions, and all between them, to channels-last."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._inductor import config
from torch._inductor.graph import GraphLowering
from torch._inductor.virtualized import V
from torch.fx import GraphModule
from torch.fx.node import map_aggregate

from tunesmith.compiler.fakes import shared_fake_mode
from tunesmith.graph.ir import Graph
from tunesmith.graph.regions import operator_nodes
from tunesmith.graph.site import Site

FORCED = {"force_layout_optimization": True}
_CONVOLUTION = torch.ops.aten.convolution.default


def moves_to_channels_last(graph: Graph, options: Mapping[str, Any]) -> bool:
    """Asked of its convolutions alone, beside as many idle nodes as it has others."""
    indices = [i for i in operator_nodes(graph) if graph.nodes[i].op == str(_CONVOLUTION)]
    if not indices or graph.sizes:
        return False
    module = _module([Site.of_node(graph, index) for index in indices], len(graph.live))
    patches = {name: options[name] for name in ("layout_optimization", *FORCED) if name in options}
    with config.patch(patches), V.set_fake_mode(shared_fake_mode()):
        return GraphLowering.decide_layout_opt(module, is_inference=not graph.gradients)


def _module(convolutions: Sequence[Site], nodes: int) -> GraphModule:
    graph = torch.fx.Graph()

    def placeholder(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        node = graph.placeholder("operand")
        node.meta["val"] = value
        return node

    for site in convolutions:
        graph.call_function(_CONVOLUTION, tuple(map_aggregate(site.example()[0], placeholder)))
    for _ in range(nodes - len(graph.nodes)):
        graph.call_function(torch.ops.aten.empty.memory_format, ([0],))
    module = GraphModule({}, torch.fx.Graph())
    vars(module)["_graph"] = graph  # it is only read, and need not be a program
    return module


def keeping_channels_last(module: GraphModule, sites: Sequence[str]) -> dict[str, bool]:
    """Options for a graph in which our kernels have taken some of the convolutions.

    They are channels-last, but Inductor counts only those that are left, and may find too few.
    """
    has_ours = any(getattr(n.target, "namespace", None) == "tunesmith" for n in module.graph.nodes)
    return FORCED if has_ours and any(site.startswith(f"{_CONVOLUTION}/") for site in sites) else {}
