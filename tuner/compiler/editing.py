"""Adding nodes to a graph that is on its way to Inductor."""

from typing import Any

from torch.fx import Node
from torch.fx.node import map_arg


def add_call(like: Node, op: Any, args: Any, kwargs: Any = None) -> Node:
    """A node at the graph's insertion point, with its fake value, and the origin of `like`."""
    node = like.graph.call_function(op, args, kwargs)
    fake_args, fake_kwargs = map_arg((node.args, node.kwargs), lambda used: used.meta["val"])
    with like.meta["val"].fake_mode:
        node.meta = {**like.meta, "val": op(*fake_args, **fake_kwargs)}
    node.meta.pop("tensor_meta", None)
    return node
