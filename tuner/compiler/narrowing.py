"""Moving slices ahead of the pointwise arithmetic that feeds them.

Inductor stores a long expression at its full size, and then cannot fuse it with what reads a slice
of it. That would cost a rule most of its gain in a causal convolution, which is padded and cut.
"""

from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from tunesmith.compiler.editing import add_call
from tunesmith.graph.spec import TensorSpec

_SLICE = torch.ops.aten.slice.Tensor


def slice_early(module: GraphModule) -> None:
    slices = module.graph.find_nodes(op="call_function", target=_SLICE)
    pending = [node for node in reversed(slices) if _strides_are_unseen(node)]
    while pending:
        cut = pending.pop()
        source: Any = cut.args[0]
        if len(cut.args) > 1 and _is_pointwise(source) and len(source.users) == 1:
            pending += _swap(module, source, cut)
    module.recompile()


def _strides_are_unseen(node: Node) -> bool:
    return all(
        _is_pointwise(user) or (user.target is _SLICE and _strides_are_unseen(user))
        for user in node.users
    )


def _is_pointwise(node: Node) -> bool:
    op: Any = node.target
    tagged = torch.Tag.pointwise in getattr(op, "tags", ()) and not op._schema.is_mutable
    values = [each.meta.get("val") for each in (node, *node.all_input_nodes)]
    return tagged and all(map(TensorSpec.of, values))


def _swap(module: GraphModule, source: Node, cut: Node) -> list[Node]:
    """Replace `cut` of `source` by `source` of cut operands, and return those new cuts."""
    dim, *bounds = cut.args[1:]
    assert isinstance(dim, int)
    full = source.meta["val"]
    from_end = dim % full.dim() - full.dim()  # where broadcasting lines operands up

    with module.graph.inserting_before(cut):
        cuts = {
            operand: add_call(
                source, _SLICE, (operand, value.dim() + from_end, *bounds), cut.kwargs
            )
            for operand in source.all_input_nodes
            if (value := operand.meta["val"]).dim() >= -from_end
            and value.shape[from_end] == full.shape[from_end]
        }
        args, kwargs = map_arg((source.args, source.kwargs), lambda used: cuts.get(used, used))
        cut.replace_all_uses_with(add_call(source, source.target, args, kwargs))
    module.graph.erase_node(cut)
    module.graph.erase_node(source)
    return list(cuts.values())
