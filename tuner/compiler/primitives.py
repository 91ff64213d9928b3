"""What a rule can ask of Inductor, beyond tensor algebra."""

import functools
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch._decomp.decompositions import _grid_sampler_2d
from torch._inductor import inductor_prims, ir, lowering
from torch._inductor.virtualized import V
from torch._subclasses.fake_tensor import FakeTensorMode, is_fake
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.utils._pytree import tree_any, tree_map_only

from tunesmith.graph.operators import Operator
from tunesmith.graph.site import key_of_call


@dataclass(frozen=True)
class Requests:
    """Sites that the compile under way must treat in a special way, once it has traced them."""

    library: set[str] = field(default_factory=set)
    fused: set[str] = field(default_factory=set)


requests: ContextVar[Requests | None] = ContextVar("requests", default=None)


def stored(tensor: Tensor, order: Sequence[int] | None = None) -> Tensor:
    """The tensor written to memory, its dimensions from outermost to innermost in `order`.

    Inductor would drop a plain `contiguous()`, or choose another layout for it.
    """
    _allow_dynamic_strides()
    strides = [0] * tensor.dim()
    step: Any = 1
    for dim in reversed(range(tensor.dim()) if order is None else order):
        strides[dim] = step
        step = step * torch.sym_max(tensor.shape[dim], 1)
    result: Tensor = inductor_prims.force_stride_order(tensor, strides)
    return result


@functools.cache
def _allow_dynamic_strides() -> None:
    """Older versions of this lowering cannot put symbolic strides in order."""

    def lower(tensor: Any, strides: Any) -> Any:
        order = ir.get_stride_order(strides, V.graph.sizevars.shape_env)
        return ir.ExternKernel.require_stride_order(tensor, order)

    if torch.__version__ < "2.16":
        lowering.register_lowering(inductor_prims.force_stride_order, type_promotion_kind=None)(
            lower
        )


def library_call(op: Operator, *args: Any, **kwargs: Any) -> Any:
    """Call the ATen kernel, where Inductor would generate code or pick a layout of its own."""
    if (asked := requests.get()) and (site := key_of_call(op, args, kwargs)):
        asked.library.add(site)
    return op(*args, **kwargs)


def cudnn_fused_convolution(*args: Any) -> Any:
    """A convolution that takes in what follows it, where that ends in a ReLU."""
    op = torch.ops.aten.convolution.default
    if (asked := requests.get()) and (site := key_of_call(op, args, {})):
        asked.fused.add(site)
    return op(*args)


def decomposed_grid_sample(*args: Any) -> Any:
    """Its last argument says whether coordinates are computed for each channel."""
    return _grid_sampler_2d(*args)


def results_of(op: Operator, *args: Any, **kwargs: Any) -> Any:
    """What the operator returns, as tensors without values. Nothing is run or emitted."""
    if tree_any(is_fake, (args, kwargs)):
        with disable_proxy_modes_tracing():
            return op(*args, **kwargs)
    with FakeTensorMode() as mode:
        args, kwargs = tree_map_only(Tensor, mode.from_tensor, (args, kwargs))
        return op(*args, **kwargs)


def conformed(expected: Any, result: Any) -> Any:
    """A rule's results with the operator's strides, on which later views depend."""
    if isinstance(expected, list | tuple):
        return tuple(conformed(*pair) for pair in zip(expected, result, strict=True))
    if not isinstance(expected, Tensor):
        return expected
    with disable_proxy_modes_tracing():  # the trace does not know the dynamic sizes of `expected`
        if not isinstance(result, Tensor) or _kind(result) != _kind(expected):
            got, wanted = _describe(result), _describe(expected)
            raise TypeError(f"the rule returned {got} where the operator returns {wanted}")
        if result.stride() == expected.stride():
            return result
        order = sorted(range(expected.dim()), key=lambda dim: -expected.stride()[dim])
    return result.permute(order).contiguous().permute([order.index(d) for d in range(len(order))])


def _kind(tensor: Tensor) -> tuple[torch.dtype, tuple[int, ...]]:
    return tensor.dtype, tuple(tensor.shape)


def _describe(value: Any) -> str:
    return f"{value.dtype} {list(value.shape)}" if isinstance(value, Tensor) else str(value)
