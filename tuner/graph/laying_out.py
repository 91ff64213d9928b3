"""Giving a region the layouts that Inductor gives it in the whole graph."""

from collections.abc import Mapping
from dataclasses import replace

import torch

from tunesmith.graph import operators
from tunesmith.graph.ir import GETITEM, Graph, Node, Part, Ref, map_refs
from tunesmith.graph.spec import TensorSpec

_LAY_OUT = "prims.inductor_force_stride_order.default"

Strides = Mapping[int, tuple[int, ...]]  # by node of the whole graph


def laid_out(part: Part, strides: Strides, *, keep_sites: bool = False) -> Part:
    """With these strides for its inputs and outputs.

    With `keep_sites`, each input is read through a copy that has its former strides, as a site's
    key depends on those. Inductor inlines the copy, or writes it in the layout that is asked for.
    """
    graph = part.graph
    ends = [at for at in (*graph.inputs, *graph.outputs) if part.origins[at] in strides]
    specs = {at: replace(graph.spec(at), stride=strides[part.origins[at]]) for at in ends}
    differing = {at for at, spec in specs.items() if spec.to_json() != graph.spec(at).to_json()}
    if not differing:
        return part
    nodes: list[Node] = []
    moved: dict[int, int] = {}
    origins = {}
    for at, node in enumerate(graph.nodes):
        origins[len(nodes)] = part.origins[at]
        if node.is_input and at in differing:
            nodes.append(replace(node, result=specs[at]))
            if keep_sites:
                layout = {"memory_format": torch.contiguous_format}
                nodes.append(Node("aten.clone.default", node.result, [Ref(len(nodes) - 1)], layout))
        else:
            args, kwargs = map_refs((node.args, node.kwargs), lambda used: Ref(moved[used]))
            nodes.append(replace(node, args=args, kwargs=kwargs))
        moved[at] = len(nodes) - 1
    for at in graph.outputs:
        # One with gaps is a part of a larger tensor, such as a `cat`'s, which is not here.
        if at in specs and specs[at].span == specs[at].numel:
            nodes.append(Node(_LAY_OUT, specs[at], [Ref(moved[at]), list(specs[at].stride)]))
            moved[at] = len(nodes) - 1
    outputs = tuple(moved[at] for at in graph.outputs)
    return Part(replace(graph, nodes=tuple(nodes), outputs=outputs), origins)


def channels_last_strides(graph: Graph) -> Strides:
    """For the contiguous images that follow from a convolution, and that the user never sees."""
    following: set[int] = set()
    for index in sorted(graph.live):
        node = graph.nodes[index]
        if node.op in operators.CONVOLUTIONS or (
            _may_pass_on(node) and following & {*node.operands}
        ):
            following.add(index)
    return {
        index: torch.empty(spec.size, device="meta", memory_format=torch.channels_last).stride()
        for index in following - {*graph.results}
        if isinstance(spec := graph.nodes[index].result, TensorSpec)
        if len(spec.size) == 4 and spec.empty("meta").is_contiguous()
    }


def _may_pass_on(node: Node) -> bool:
    if not node.is_call:
        return node.op == GETITEM and _has_image(node)
    return _has_image(node) and not operators.resolve(node.op).is_view


def _has_image(node: Node) -> bool:
    results = node.result if isinstance(node.result, tuple) else [node.result]
    return any(spec and len(spec.size) == 4 for spec in results)
