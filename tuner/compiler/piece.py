"""A piece of a graph that DDP has cut up, for when a plan's code takes some of its calls."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._guards import TracingContext, tracing

from tunesmith.compiler.dynamic import DynamicSizes


class Piece:
    """Stock's code, with its own record of which buffers its backward may overwrite.

    DDP keeps those records on a stack, from which each backward takes one as it compiles. A piece
    whose stock code did not run would leave its record for the next.
    """

    def __init__(self, compile_stock: Callable[[], Any], sizes: DynamicSizes) -> None:
        shared: Any = TracingContext.get()
        own = copy.copy(shared)
        own.ddp_optimizer_ctx = None
        with tracing(own):
            self.stock = self.dispatch = compile_stock()
        own.fakify_first_call, shared.fw_metadata = False, own.fw_metadata
        self._stack, self._sizes = shared.ddp_optimizer_ctx, sizes
        self._strides_for: Callable[[Sequence[Any]], list[Any]] | None = None

    def __call__(self, *args: Any) -> Any:
        if self._stack:
            return self._rehearse(args)
        if self._strides_for is None:
            return self.stock(*args)
        return [*map(_with_strides, self.dispatch(*args), self._strides_for(args))]

    def _rehearse(self, fakes: Sequence[Any]) -> Any:
        """DDP's call with fake tensors, for whose results it compiles the next piece."""
        self._stack.metadata_per_bucket.pop()
        self._stack.curr_bucket -= 1
        self._stack = None
        results = self.stock(*fakes)
        self._strides_for = self._sizes.stride_reader(results)
        return results


def _with_strides(result: Any, strides: Sequence[int]) -> Any:
    if not isinstance(result, Tensor):
        return result
    dims = zip(result.shape, result.stride(), strides, strict=True)
    if all(size < 2 or has == wanted for size, has, wanted in dims):
        return result
    kind: Any = {"dtype": result.dtype, "device": result.device}
    return torch.empty_strided(result.shape, strides, **kind).copy_(result)
