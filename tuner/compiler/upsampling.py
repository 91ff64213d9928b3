"""Making upsampling a site. torch turns it into indexing above autograd, ahead of any table."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._decomp import decomposition_table
from torch._decomp.decompositions import upsample_compute_output_size
from torch.utils._pytree import tree_map

from tunesmith.compiler.scope import setting
from tunesmith.graph.operators import Operator
from tunesmith.graph.site import key_of_call, operator_of
from tunesmith.graph.spec import TensorSpec
from tunesmith.graph.symbolic import known

_NAMES = [
    *(
        f"{kind}{rank}d"
        for kind in ("upsample_nearest", "_upsample_nearest_exact")
        for rank in "123"
    ),
    *(f"upsample_{kind}" for kind in ("linear1d", "bilinear2d", "trilinear3d", "bicubic2d")),
]
_BACKWARD = {
    getattr(torch.ops.aten, name).default: getattr(torch.ops.aten, f"{name}_backward").default
    for name in _NAMES
}
_FORWARD = {backward: forward for forward, backward in _BACKWARD.items()}
OPERATORS = frozenset(map(str, [*_BACKWARD, *_FORWARD]))
_ABOVE_AUTOGRAD = (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd)

_chosen: ContextVar[Collection[str]] = ContextVar("upsampling_sites", default=())


@contextmanager
def exposed(handle: Callable[..., Any] = lambda op, *args: op(*args)) -> Iterator[None]:
    """Inside, a trace keeps upsampling whole, and `handle(op, *args)` makes each call."""
    _allow_dynamic_sizes()
    with ExitStack() as patches:
        for forward in _BACKWARD:
            by_factors = forward.overloadpacket.vec
            for op in (forward, by_factors):
                patches.callback(op._dispatch_cache.clear)
                patches.enter_context(mock.patch.dict(op.py_kernels))
                op._dispatch_cache.clear()
            for key in _ABOVE_AUTOGRAD:
                forward.py_kernels.pop(key, None)
                by_factors.py_kernels[key] = partial(_with_sizes, handle, forward)
        yield


@cache
def _allow_dynamic_sizes() -> None:
    """Most of the backward operators can give their result's shape for plain numbers alone."""
    for backward in _FORWARD:
        if DispatchKey.Meta not in backward.py_kernels:
            backward.py_impl(DispatchKey.Meta)(partial(_empty_gradient, backward))


def _empty_gradient(
    op: Operator, gradient: Tensor, size: Any, input_size: Any, *rest: Any
) -> Tensor:
    spec = TensorSpec.of(gradient)
    order = list(range(gradient.dim()))
    if spec:
        plain = tree_map(known, (size, input_size, *rest))
        order = op._op_dk(DispatchKey.Meta, spec.empty("meta"), *plain).dim_order()
    return torch.empty_permuted(input_size, order, dtype=gradient.dtype, device=gradient.device)


def _with_sizes(handle: Callable[..., Any], op: Operator, x: Tensor, size: Any, *rest: Any) -> Any:
    *flags, factors = rest
    size = upsample_compute_output_size(x.shape, size, factors)
    with torch._C._DisableAutocast():  # it would widen `op`, which stock never calls
        return handle(op, x, list(size), *flags, *(factors or [None] * len(size)))


@contextmanager
def exposing(sites: Collection[str]) -> Iterator[None]:
    """Inside, those of these sites that upsample reach the table. The others stay as stock."""
    chosen = {site for site in sites if operator_of(site) in OPERATORS}
    with ExitStack() as contexts:
        if chosen:
            contexts.enter_context(setting(_chosen, chosen))
            contexts.enter_context(exposed(_Upsampling.apply))
        yield


def call(op: Operator, args: Sequence[Any]) -> Any:
    """One of OPERATORS as the plan has it or else as stock does, whose backward is autograd's."""
    if key_of_call(op, args, {}) in _chosen.get():
        return op(*args)
    if op in _BACKWARD:
        return _as_indexing(op, *args)
    gradient, size, input_size, *rest = args
    with torch.enable_grad():
        x = gradient.new_zeros(input_size).detach().requires_grad_()
        return torch.autograd.grad(_as_indexing(_FORWARD[op], x, size, *rest), x, gradient)[0]


def _as_indexing(op: Operator, x: Tensor, *rest: Any) -> Any:
    wide = torch.promote_types(x.dtype, torch.float32) if x.is_floating_point() else x.dtype
    return decomposition_table[op](x.to(wide), *rest).to(x.dtype)


class _Upsampling(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: Operator, x: Tensor, size: list[int], *rest: Any) -> Any:
        ctx.op, ctx.args = _BACKWARD[op], [size, list(x.shape), *rest]
        return call(op, [x, size, *rest])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, call(ctx.op, [gradient, *ctx.args]), *[None] * (len(ctx.args) - 1)
