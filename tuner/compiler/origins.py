"""The graph nodes that generated code came from, and keys for them that outlast a process."""

from collections.abc import Iterable
from typing import Any

import torch
from torch._inductor import lowering
from torch.fx import Node
from torch.fx.node import map_arg

from tunesmith.compiler.lowering import LIBRARY_CALLS
from tunesmith.digest import digest
from tunesmith.graph import operators
from tunesmith.graph.site import key_of_call

_VIEWS = ("reshape", "_unsafe_view")  # they lack the mark, or only may be views
_KEY_DEPTH = 3  # operators; enough to tell one activation from another
_KEY_LENGTH = 10  # a key has to be unique within one graph only


def is_view(node: Node) -> bool:
    op = node.target
    if not isinstance(op, torch._ops.OpOverload):
        return False
    return bool(op.is_view) or op.overloadpacket.__name__ in _VIEWS


def is_generated(node: Node) -> bool:
    """Does Inductor write loops for it, rather than call a library or merely index?"""
    op = node.target
    if not isinstance(op, torch._ops.OpOverload) or op.namespace not in operators.NAMESPACES:
        return False
    is_library = op in lowering.fallbacks or op.overloadpacket.__name__ in LIBRARY_CALLS
    return not is_library and not is_view(node)


def anchor_of(loop: Any) -> Node | None:
    """The node whose value a scheduler node computes: the last of those inlined into it."""
    return max(filter(is_generated, loop.node.origins), default=None)


def anchors_of(loops: Iterable[Any]) -> list[Node]:
    """What names a kernel: its reductions, as they settle its structure, or else all its loops."""
    loops = list(loops)
    deciding = [loop for loop in loops if loop.is_reduction()] or loops
    return [anchor for anchor in map(anchor_of, deciding) if anchor is not None]


def node_key(node: Node) -> str:
    """The same for the same place in equal layers, whatever lies outside their fused code."""
    args, kwargs = map_arg((node.args, node.kwargs), lambda used: used.meta.get("val"))
    return digest(key_of_call(node.target, args, kwargs), _history(node, _KEY_DEPTH))[:_KEY_LENGTH]


def _history(node: Node, depth: int) -> list[Any]:
    operands = [_behind_views(used) for used in node.all_input_nodes] if depth else []
    inlined = [n for n in operands if is_generated(n) and operators.is_elementwise(n.target)]
    return [str(node.target), *(_history(each, depth - 1) for each in inlined)]


def _behind_views(node: Node) -> Node:
    return _behind_views(node.all_input_nodes[0]) if is_view(node) else node
