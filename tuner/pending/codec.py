"""A graph as JSON that holds all but its tensors' values, and back."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.checkpoint import CheckpointPolicy

from tunesmith.compiler.compilation import MOST_NODES
from tunesmith.compiler.formulas import formula_from_json, formula_to_json
from tunesmith.devices import DEVICES
from tunesmith.graph.ir import Graph, Node, Ref
from tunesmith.graph.provenance import Checkpoint, Provenance
from tunesmith.graph.spec import TensorSpec
from tunesmith.graph.symbolic import Symbolic, symbolic

_KINDS = torch.dtype | torch.layout | torch.memory_format
_CONSTANTS = {str(each): each for each in vars(torch).values() if type(each) in _KINDS.__args__}
_NOT_FINITE = ("nan", "inf", "-inf")


class Encoder:
    def __init__(self) -> None:
        self.formulas: dict[Any, int] = {}

    def __call__(self, value: Any) -> Any:
        """Raises TypeError for what has no stored form."""
        if isinstance(value, Symbolic):
            return {"formula": self.formulas.setdefault(value.expr, len(self.formulas))}
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, list | tuple):
            return [*map(self, value)]
        if isinstance(value, Ref):
            return value.to_json()
        if isinstance(value, TensorSpec):
            return {"tensor": [str(value.dtype), value.device, *self([value.size, value.stride])]}
        if isinstance(value, torch.device):
            return {"device": value.type}
        if isinstance(value, _KINDS):
            return {"torch": str(value)}
        raise TypeError(f"it has an argument of type {type(value).__name__}")


def decoded(data: Any, formulas: Sequence[Any] = ()) -> Any:
    """Raises ValueError for anything that an encoder does not write. Formulas have no value yet."""
    match data:
        case int() if not -(2**63) <= data < 2**64:
            raise ValueError("an integer in it has over 64 bits")
        case None | bool() | int() | float() | str():
            return data
        case list():
            return [decoded(each, formulas) for each in data]
        case {"node": int(index)}:
            return Ref(index)
        case {"formula": int(place)} if 0 <= place < len(formulas):
            return symbolic(0, formulas[place])
        case {"float": str(name)} if name in _NOT_FINITE:
            return float(name)
        case {"device": str(name)} if name in DEVICES:
            return torch.device(name)
        case {"torch": str(name)} if name in _CONSTANTS:
            return _CONSTANTS[name]
        case {"tensor": [str(name), str(device), list(size), list(stride)]} if (
            isinstance(dtype := _CONSTANTS.get(name), torch.dtype)
            and device in DEVICES
            and len(size) == len(stride)
        ):
            return TensorSpec(dtype, device, *map(tuple, decoded([size, stride], formulas)))
    raise ValueError(f"{data!r:.60} is no argument or tensor")


def graph_to_json(graph: Graph) -> dict[str, Any]:
    encode = Encoder()
    nodes = [
        [n.op, *encode([n.result, n.args]), {k: encode(v) for k, v in n.kwargs.items()}, n.opaque]
        for n in graph.nodes
    ]
    return {
        "nodes": nodes,
        "outputs": graph.outputs,
        "updates": graph.updates,
        "gradients": graph.gradients,
        "runs_backward": graph.runs_backward,
        "sizes": encode(graph.sizes),
        "provenance": graph.provenance.to_json(),
        "formulas": [*map(formula_to_json, encode.formulas)],
    }


def graph_from_json(data: Any) -> Graph:
    """Only its form is checked. A dynamic one must be moved to some sizes before use."""
    if len(data["nodes"]) + len(data["formulas"]) > MOST_NODES:
        raise ValueError(f"it has over {MOST_NODES:,} nodes")
    formulas = [*map(formula_from_json, data["formulas"])]
    nodes = tuple(_node(each, formulas) for each in data["nodes"])

    def index(number: Any) -> int:
        if type(number) is not int or not 0 <= number < len(nodes):
            raise ValueError(f"it has no node {number!r:.20}")
        return number

    tags, backward_from, parameters, offsets = data["provenance"]
    provenance = Provenance(
        {index(at): _checkpoint(tag) for at, *tag in tags},
        int(backward_from),
        tuple(map(index, parameters)),
        {index(at): int(offset) % 256 for at, offset in offsets},
    )
    return Graph(
        nodes,
        tuple(map(index, data["outputs"])),
        tuple((index(a), index(b)) for a, b in data["updates"]),
        tuple((index(a), index(b)) for a, b in data["gradients"]),
        bool(data["runs_backward"]),
        tuple(decoded(data["sizes"], formulas)),
        provenance,
    )


def _node(data: Any, formulas: Sequence[Any]) -> Node:
    match data:
        case [str(op), stored, list(args), dict(kwargs), None | str() as opaque]:
            result = decoded(stored, formulas)
            parts = result if isinstance(result, list) else [result]
            if all(part is None or isinstance(part, TensorSpec) for part in parts):
                result = tuple(parts) if isinstance(result, list) else result
                named = {name: decoded(value, formulas) for name, value in kwargs.items()}
                return Node(op, result, decoded(args, formulas), named, opaque)
    raise ValueError("a node is malformed")


def _checkpoint(data: Any) -> Checkpoint:
    match data:
        case [None | str() as policy, None | int() as region, bool(has_hook)] if (
            policy is None or policy in CheckpointPolicy.__members__
        ):
            return Checkpoint(policy, region, has_hook)
    raise ValueError("a checkpoint is malformed")
