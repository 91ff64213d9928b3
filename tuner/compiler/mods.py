"""From a traced score_mod or mask_mod to our own."""

import operator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, fx
from torch._subclasses.fake_tensor import unset_fake_temporarily

from tunesmith.graph import operators
from tunesmith.graph.ir import GETITEM, Node, Ref, thawed
from tunesmith.graph.mods import SCATTER, Mod
from tunesmith.graph.spec import plain

_UNCHANGING = ("aten.detach.default", "aten.alias.default", "aten.lift_fresh_copy.default")


def mod_of(module: fx.GraphModule) -> Mod:
    """Raises TypeError for one that a worker cannot rebuild."""
    placeholders = module.graph.find_nodes(op="placeholder")
    if not all(isinstance(node.meta.get("val"), Tensor) for node in placeholders):
        raise TypeError("its score_mod or mask_mod captures a dynamic size")
    refs = {node: Ref(index) for index, node in enumerate(placeholders)}
    steps: list[Node] = []

    def stored(value: Any) -> Any:
        if isinstance(value, fx.Node):
            return visit(value)
        return torch.device(value.type) if isinstance(value, torch.device) else value

    # From the results backwards, so that neither dead code nor the order of tracing shows.
    def visit(node: fx.Node) -> Ref:
        if node not in refs:
            step = _step(module, node)
            args, kwargs = thawed(fx.node.map_aggregate((step.args, step.kwargs), stored))
            if step.op in _UNCHANGING:
                refs[node] = args[0]
            else:
                refs[node] = Ref(len(placeholders) + len(steps))
                steps.append(replace(step, args=args, kwargs=kwargs))
        return refs[node]

    returned = thawed(fx.node.map_aggregate(module.graph.output_node().args[0], stored))
    mod = Mod(len(placeholders), tuple(steps), returned)
    plain(mod)
    return mod


def _step(module: fx.GraphModule, node: fx.Node) -> Node:
    if node.op == "get_attr":
        value = operator.attrgetter(str(node.target))(module)
        if not isinstance(value, Tensor) or value.dim():
            raise TypeError("its score_mod or mask_mod holds a constant tensor or a subgraph")
        with unset_fake_temporarily():
            number = value.item()
        kwargs = {"dtype": value.dtype, "device": value.device}
        return Node("aten.full.default", None, [[], number], kwargs)
    name = GETITEM if node.target is operator.getitem else str(node.target)
    is_known = getattr(node.target, "namespace", None) in operators.NAMESPACES
    if name not in (GETITEM, SCATTER) and not (is_known and _is_pure(node.target)):
        raise TypeError(f"its score_mod or mask_mod calls {name}")
    if isinstance(node.meta.get("val"), torch.SymInt):
        raise TypeError("its score_mod or mask_mod reads a dynamic size")
    return Node(name, None, list(node.args), dict(node.kwargs))


def _is_pure(op: operators.Operator) -> bool:
    return not (operators.mutates(op) or operators.is_unrepeatable(op))
