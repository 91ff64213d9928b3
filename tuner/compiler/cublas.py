"""Folding the ReLU or the tanh form of GELU that follows a product into its cuBLASLt call."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from tunesmith.compiler.editing import add_call
from tunesmith.compiler.lowering import nodes_at
from tunesmith.compiler.passes import request_pass
from tunesmith.graph.site import key_of_call

aten = torch.ops.aten
_RESHAPES = (aten.view.default, aten._unsafe_view.default, aten.reshape.default)
_CUBIC = 0.044715  # the coefficient by which the tanh form is known, once it is decomposed


def product_with_activation(bias: Tensor, a: Tensor, b: Tensor) -> Any:
    if site := key_of_call(aten.addmm.default, (bias, a, b), {}):
        request_pass(partial(_fold_activations, site))
    return aten.addmm.default(bias, a, b)


def _fold_activations(site: str, module: GraphModule) -> None:
    for product in nodes_at(module, [site]):
        source = product
        while len(source.users) == 1 and next(iter(source.users)).target in _RESHAPES:
            (source,) = source.users
        is_relu = [user.target for user in source.users] == [aten.relu.default]
        if activation := list(source.users) if is_relu else _gelu_of(source):
            with module.graph.inserting_before(product):
                options = {"use_gelu": not is_relu}
                fused = add_call(product, aten._addmm_activation.default, product.args, options)
            activation[-1].replace_all_uses_with(source)
            product.replace_all_uses_with(fused)
            for node in (*reversed(activation), product):
                module.graph.erase_node(node)
    module.recompile()


def _gelu_of(source: Node) -> list[Node]:
    """The nodes of one GELU, in order, if they are all that reads `source` or each other."""
    nodes = [source]
    for node in source.graph.nodes:
        is_gelu = str(node.meta.get("original_aten")) == "aten.gelu.default"
        if is_gelu and any(operand in nodes for operand in node.all_input_nodes):
            nodes.append(node)
    targets = [node.target for node in nodes]
    is_one = targets.count(aten.tanh.default) == 1 and aten.erf.default not in targets
    is_tanh_form = is_one and any(_CUBIC in node.args for node in nodes[1:])
    is_closed = all(user in nodes for node in nodes[:-1] for user in node.users)
    return nodes[1:] if is_tanh_form and is_closed else []
