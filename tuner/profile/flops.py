"""The arithmetic of products, convolutions and attention. Other operators count as free."""

import math
from typing import Any

from torch.utils import flop_counter

from tunesmith.graph import operators
from tunesmith.graph.flex import FlexCall
from tunesmith.graph.ir import GETITEM, Graph
from tunesmith.graph.site import Site
from tunesmith.graph.spec import TensorSpec


def flops_of(graph: Graph, index: int) -> int:
    node = graph.nodes[index]
    if node.is_input or node.op == GETITEM:
        return 0
    op, site = operators.resolve(node.op), Site.of_node(graph, index)
    given = operators.bind(op, site.args, site.kwargs)
    name = op.overloadpacket.__name__
    if name.startswith("_scaled_dot_product") and "query" in given:
        return _attention(given, backward=name.endswith("backward"))
    if name in operators.FLEX:
        # How much a block mask spares depends on its values, so only an unmasked call has a floor.
        call = FlexCall(given)
        return 0 if call.has_block_mask else _attention(given, backward=call.is_backward)
    if name == "convolution_backward":
        # torch's formula overlooks groups in the weight's gradient.
        x, weight, y = (list(given[tensor].size) for tensor in ("input", "weight", "grad_output"))
        forward = flop_counter.conv_flop_count(x, weight, y, given["transposed"])
        return int(forward * sum(given["output_mask"][:2]))
    if name == "_grouped_mm":
        left, right = site.tensors[:2]
        groups = left.size[0] if len(left.size) > len(right.size) else 1
        return 2 * math.prod(left.size) * right.size[-1] // groups
    formula = flop_counter.flop_registry.get(op.overloadpacket)
    if formula is None or not isinstance(node.result, TensorSpec):
        return 0
    args, kwargs = site.example()
    return int(formula(*args, **kwargs, out_val=node.result.empty("meta")))


def _attention(given: dict[str, Any], *, backward: bool) -> int:
    *batch, queries, width = given["query"].size
    keys, value_width = given["value"].size[-2:]
    pairs = queries * keys
    if given.get("is_causal"):
        side = min(queries, keys)
        pairs = side * (side + 1) // 2 + (queries - side) * keys
    # Backward computes the scores again, and then four gradients.
    widths = 3 * width + 2 * value_width if backward else width + value_width
    return int(2 * math.prod(batch) * pairs * widths)
