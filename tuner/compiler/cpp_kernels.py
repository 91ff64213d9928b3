"""Ending a C++ kernel where the library call that a rule replaces would have ended it.

Inductor puts all loops between two library calls in one function, and allocates all of their
buffers first. With the calls gone, a deep model would hold every layer's activations at once.
Each function costs a run of the C++ compiler, so a rule that keeps its call ends none.
"""

import functools
from collections.abc import Collection
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from torch.fx import Node

from tunesmith.compiler.origins import is_generated
from tunesmith.compiler.scope import setting, wrap

_enders: ContextVar[Collection[str]] = ContextVar("kernel_enders", default=())


def ending_kernels_after(ops: Collection[str]) -> AbstractContextManager[None]:
    if ops:
        _wrap_code_generator()
    return setting(_enders, ops)


@functools.cache
def _wrap_code_generator() -> None:
    from torch._inductor.codegen.cpp import CppScheduling

    def codegen_node(stock: Any, scheduling: Any, node: Any) -> None:
        stock(scheduling, node)
        if enders := _enders.get():
            origins = (origin for loop in node.get_nodes() for origin in loop.node.origins)
            if any(_computes_for(enders, origin) for origin in origins):
                scheduling._set_flush_status(True)

    wrap(CppScheduling, "codegen_node", codegen_node)


def _computes_for(ops: Collection[str], node: Node) -> bool:
    """Views and copies only bring a rule's operands and results into another layout."""
    # By name: before torch 2.16, each node holds its own copy of the operator.
    is_of_rule = str(node.meta.get("original_aten")) in ops
    return is_of_rule and is_generated(node) and str(node.target) != "aten.clone.default"
