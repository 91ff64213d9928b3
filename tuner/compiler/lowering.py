"""Choosing between Inductor's own code for an operator and the ATen kernel."""

from collections.abc import Collection

import torch
from torch._inductor import lowering
from torch._inductor.decomposition import select_decomp_table
from torch.fx.node import map_arg

from tunesmith.graph.operators import Operator
from tunesmith.graph.site import key_of_call

# Their lowerings call the library too.
_LIBRARY_CALLS = ("mm", "bmm", "addmm", "baddbmm", "convolution", "convolution_backward")


def replaces_aten_kernel(op: Operator) -> bool:
    """Does stock generate code for this operator, so that the ATen kernel is an alternative?"""
    if op.namespace != "aten" or op.overloadpacket.__name__ in _LIBRARY_CALLS:
        return False
    return op in select_decomp_table() or (
        op in lowering.lowerings and op not in lowering.fallbacks
    )


def call_aten_kernels(
    module: torch.fx.GraphModule, ops: Collection[Operator], sites: Collection[str]
) -> None:
    """Mark these sites, and no others of their operators, to be left to ATen."""
    for op in ops:
        for node in module.graph.find_nodes(op="call_function", target=op):
            args, kwargs = map_arg((node.args, node.kwargs), lambda used: used.meta.get("val"))
            if key_of_call(op, args, kwargs) in sites:
                node.meta["should_fallback"] = True
                if op not in lowering.lowerings:
                    # Global, yet unseen by stock, which decomposes the operator before this.
                    lowering.make_fallback(op, warn=False, override_decomp=True)
