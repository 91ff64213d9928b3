"""Graphs that call autotuned kernels, on their way into Inductor."""

import copy
import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import torch
from torch.fx import GraphModule, Node, Proxy
from torch.fx.proxy import GraphAppendingTracer

from tunesmith.compiler.scope import setting
from tunesmith.compiler.traced_hook import number_of

Entry = Callable[..., Any]
_SYMBOL = "tunesmith_symbol"  # in a node's meta, since copies of a graph lose their examples


def entry_for(module: Any, stock: Entry, *, is_capture: bool) -> Entry:
    """What compiles this graph, or a copy of it, in place of Inductor's own entry."""
    if not (isinstance(module, GraphModule) and "triton" in sys.modules):
        return stock
    with suppress(Exception):  # torch has changed, and its kernels stay stock's
        return _entry_for_kernels(module, stock, is_capture)
    return stock


def _entry_for_kernels(module: GraphModule, stock: Entry, is_capture: bool) -> Entry:
    nodes = [node for each in _modules(module) for node in each.graph.nodes]
    in_operators = any(map(_may_autotune, nodes))
    if not (in_operators or any(map(_mark_of, nodes))):
        return stock
    for node in nodes:
        value = node.meta.get("example_value")
        if isinstance(value, torch.SymInt) and value.node.expr.is_Symbol:
            node.meta[_SYMBOL] = value.node.expr.name
    if is_capture:
        # Inductor would time every configuration, and hide the launches.
        return lambda module, *_, **__: _launching_eagerly(module).forward
    return functools.partial(_compile_with_choices, stock, in_operators)


def _modules(module: GraphModule) -> Iterator[GraphModule]:
    return (each for each in module.modules() if isinstance(each, GraphModule))


def _mark_of(node: Node) -> Any:
    traced = sys.modules.get("tunesmith.compiler.traced_kernels")
    return traced.marked.get(node.meta.get(traced.MARK)) if traced else None


def _may_autotune(node: Node) -> bool:
    """Is it a `triton_op`, other than one whose kernels are all known to be plain?"""
    from torch._library import triton as operators

    if not isinstance(node.target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return False
    operator: Any = node.target
    name = getattr(operator, "_qualified_op_name", None) or operator.name()
    kernels = getattr(operators, "triton_ops_to_kernels", {}).get(name)
    return kernels is not None and not (kernels and all(hasattr(k, "src") for k in kernels))


def _symbols_before(node: Node) -> dict[str, Node]:
    earlier = (each for each in reversed(node.graph.nodes) if each < node)
    return {each.meta[_SYMBOL]: each for each in earlier if _SYMBOL in each.meta}


def _launching_eagerly(module: GraphModule) -> GraphModule:
    """A copy in which each marked node calls the user's own autotuner, with the user's grid."""
    copied = GraphModule(module, copy.deepcopy(module.graph))
    for name, child in list(copied.named_children()):
        if isinstance(child, GraphModule):
            setattr(copied, name, _launching_eagerly(child))
    for node in copied.graph.nodes:
        if mark := _mark_of(node):
            node.target, node.args = _launcher(mark), (_symbols_before(node),)
    copied.recompile()
    return copied


def _launcher(mark: Any) -> Callable[..., None]:
    from torch._higher_order_ops.triton_kernel_wrap import triton_kernel_wrapper_mutation_dense

    from tunesmith.compiler.traced_values import at

    number = number_of(mark.autotuner)

    def launch_kernel(symbols: dict[str, int], **given: Any) -> None:
        given |= {"kernel_idx": number, "grid": [mark.grid(at(symbols))]}
        triton_kernel_wrapper_mutation_dense(**given)

    return launch_kernel


def _compile_with_choices(
    stock: Entry, in_operators: bool, module: GraphModule, *args: Any, **kwargs: Any
) -> Any:
    """torch's cache keys cover a node's configurations, and not those inside an operator."""
    from torch._functorch import config

    from tunesmith.compiler.traced_kernels import may_choose_in_operators

    for each in _modules(module):
        if [node for node in list(each.graph.nodes) if _take_choice(node)]:
            each.recompile()
    if not in_operators:
        return stock(module, *args, **kwargs)
    with config.patch(enable_autograd_cache=False), setting(may_choose_in_operators, True):
        return stock(module, *args, **kwargs)


def _take_choice(node: Node) -> bool:
    mark = _mark_of(node)
    given: Any = node.kwargs
    if not (mark and mark.chosen) or given["kernel_idx"] < 0:
        return False
    symbols = _symbols_before(node)
    try:
        with node.graph.inserting_before(node):
            grid = tuple(_as_node(size, symbols, node) for size in mark.chosen_grid)
    except Exception:  # the graph lacks a symbol, or cannot say the formula
        return False
    node.kwargs = {**given, "kernel_idx": number_of(mark.chosen), "grid": [grid]}
    return True


def _as_node(size: Any, symbols: dict[str, Node], user: Node) -> Any:
    from torch.utils._sympy.interp import sympy_interp
    from torch.utils._sympy.reference import PythonReferenceAnalysis

    if not isinstance(size, torch.SymInt):
        return size
    formula, tracer = size.node.expr, GraphAppendingTracer(user.graph)
    known = {each: Proxy(symbols[each.name], tracer) for each in formula.free_symbols}
    made = sympy_interp(PythonReferenceAnalysis, known, formula)
    return made.node if isinstance(made, Proxy) else int(made)
