"""Choosing between Inductor's own code for an operator and the ATen kernel."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from torch._inductor import config, lowering
from torch._inductor.decomposition import select_decomp_table
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from tunesmith.compiler import upsampling
from tunesmith.compiler.fakes import shared_fake_mode
from tunesmith.graph import operators
from tunesmith.graph.operators import Operator
from tunesmith.graph.site import key_of_call, operator_of

# Their lowerings call the library too, so stock differs only where the table has a branch.
_TEMPLATED = ("mm", "bmm", "addmm", "baddbmm", "convolution")
LIBRARY_CALLS = (*_TEMPLATED, "convolution_backward")
_TEMPLATE_OPTIONS = ("max_autotune", "max_autotune_gemm")  # under which stock may take a template
_BRANCH_OPTIONS = ("coordinate_descent_tuning",)


def may_replace_aten_kernel(op: Operator) -> bool:
    if op.namespace != "aten":
        return False
    is_lowered = op in lowering.lowerings and op not in lowering.fallbacks
    return is_lowered or op in select_decomp_table() or str(op) in upsampling.OPERATORS


def replaces_aten_kernel(
    op: Operator, args: Sequence[Any], kwargs: Mapping[str, Any], options: Mapping[str, Any]
) -> bool:
    """Does stock generate code for this call, so that the ATen kernel is an alternative?"""
    calls_library = op.overloadpacket.__name__ in LIBRARY_CALLS or op in lowering.fallbacks
    if not calls_library or str(op) in upsampling.OPERATORS:
        return may_replace_aten_kernel(op)
    is_templated = op.overloadpacket.__name__ in _TEMPLATED and args[0].is_cuda
    if is_templated and any(map(options.get, _TEMPLATE_OPTIONS)):
        return True
    patches = {name: options[name] for name in _BRANCH_OPTIONS if name in options}
    with config.patch(patches), shared_fake_mode(), suppress(Exception):
        return as_decomposed(op, args, kwargs) is not NotImplemented
    return True  # the entry needs more than sizes, and a trial will tell


def as_decomposed(op: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """What Inductor's own table makes of a call, or NotImplemented."""
    entry = select_decomp_table().get(op)
    return entry(*args, **kwargs) if entry else NotImplemented


def nodes_at(module: GraphModule, sites: Collection[str]) -> list[Node]:
    return [
        node
        for op in map(operators.resolve, {*map(operator_of, sites)})
        for node in module.graph.find_nodes(op="call_function", target=op)
        if key_of_call(op, *map_arg((node.args, node.kwargs), lambda n: n.meta.get("val"))) in sites
    ]


def call_aten_kernels(module: GraphModule, sites: Collection[str]) -> None:
    """Mark these sites, and no others of their operators, to be left to ATen."""
    for node in nodes_at(module, sites):
        node.meta["should_fallback"] = True
        if node.target not in lowering.lowerings:
            # Global, yet unseen by stock, which decomposes the operator before this.
            lowering.make_fallback(node.target, warn=False, override_decomp=True)
