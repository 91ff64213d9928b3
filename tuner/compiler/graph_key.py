"""A Dynamo graph as plain data, with no names, paths, addresses or device numbers."""

import operator
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate

from tunesmith.graph.spec import TensorSpec, plain
from tunesmith.graph.symbolic import known


def describe(module: GraphModule, inputs: Sequence[Any], sizes: list[str] | None) -> list[Any]:
    """`sizes` stand for those of the inputs, if any are dynamic."""
    if sizes is None:
        return [_describe_module(module), [_describe(value, {}) for value in inputs]]
    tensors = [value for value in inputs if isinstance(value, torch.Tensor)]
    kinds = [[str(t.dtype), t.device.type, t.dim(), t.requires_grad] for t in tensors]
    return [_describe_module(module), kinds, sizes]


def _describe_module(module: GraphModule) -> list[Any]:
    numbers = {node: number for number, node in enumerate(module.graph.nodes)}
    described = []
    for node in module.graph.nodes:
        if node.op in ("get_attr", "call_module"):
            target = operator.attrgetter(node.target)(module)
        else:
            target = None if node.op == "placeholder" else node.target
        arguments = _on_first_gpu(node) if _is_rank() else (node.args, node.kwargs)
        described.append(_describe([node.op, target, *arguments], numbers))
    return described


def _is_rank() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


def _on_first_gpu(node: Node) -> Any:
    """Its arguments as rank 0 has them, where they name a GPU by a string or a number."""
    args, kwargs = list(node.args), dict(node.kwargs)
    moves = node.op == "call_method" and node.target in ("to", "cuda")
    if moves and len(args) > 1 and type(args[1]) is int:
        args[1] = 0
    if type(kwargs.get("device")) is int:
        kwargs["device"] = 0
    return map_aggregate(
        (args, kwargs), lambda v: re.sub(r"^cuda:\d+$", "cuda:0", v) if isinstance(v, str) else v
    )


def _describe(value: Any, numbers: dict[Node, int]) -> Any:
    if isinstance(value, Node):
        return {"node": numbers[value]}
    if isinstance(value, list | tuple):
        return [_describe(item, numbers) for item in value]
    if isinstance(value, dict):
        return {str(name): _describe(item, numbers) for name, item in value.items()}
    if isinstance(value, slice):
        return {"slice": _describe([value.start, value.stop, value.step], numbers)}
    if isinstance(value, torch.Tensor):
        kind = "Tensor" if type(value) is torch.nn.Parameter else type(value).__name__
        return [kind, plain(TensorSpec.of(value)) or str(value.shape), value.requires_grad]
    if isinstance(value, GraphModule):
        return _describe_module(value)
    if isinstance(value, torch.nn.Module):
        return [repr(value), _describe(list(value.state_dict(keep_vars=True).values()), {})]
    if isinstance(value, torch._ops.OperatorBase | torch._ops.OpOverloadPacket | complex):
        return str(value)
    try:
        return plain(known(value))
    except TypeError:
        return getattr(value, "__qualname__", type(value).__qualname__)
