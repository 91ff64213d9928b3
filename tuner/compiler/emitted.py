"""The sites that a rule emits."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_arg
from torch.utils._pytree import tree_flatten, tree_unflatten

from tunesmith.compiler import upsampling
from tunesmith.compiler.fakes import shared_fake_mode
from tunesmith.graph import operators
from tunesmith.graph.site import Site


def emitted_sites(site: Site, compute: Callable[..., Any]) -> list[Site]:
    """Traced from inside a decomposition table, as a compile would, so that the keys are equal."""
    op = operators.resolve(site.op)
    leaves, shape = tree_flatten(site.example())
    pending = [compute]

    def entry(*args: Any, **kwargs: Any) -> Any:
        return pending.pop()(*args, **kwargs) if pending else NotImplemented

    def call(*tensors: torch.Tensor) -> None:
        given = iter(tensors)
        args, kwargs = tree_unflatten(
            [next(given) if torch.is_tensor(v) else v for v in leaves], shape
        )
        op(*args, **kwargs)

    with shared_fake_mode(), enable_python_dispatcher(), upsampling.exposed():
        traced = make_fx(call, {op: entry})(*filter(torch.is_tensor, leaves))
    found = {}
    for node in traced.graph.nodes:
        if getattr(node.target, "namespace", None) == "aten":
            args, kwargs = map_arg((node.args, node.kwargs), lambda used: used.meta.get("val"))
            with suppress(TypeError):
                inner = Site.of_call(node.target, args, kwargs)
                found[inner.key] = inner
    return list(found.values())
