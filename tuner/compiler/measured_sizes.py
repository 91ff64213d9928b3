"""Sizes that stock measures: a product's padding, and the split of a mix-order reduction."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from tunesmith.compiler.layouts import hint, is_static
from tunesmith.compiler.measuring import PADDING, SPLIT, answer_to, describe_loop, key_of, note
from tunesmith.compiler.scope import setting, wrap

_mixed: ContextVar[tuple[Any, ...]] = ContextVar("mixed_reductions", default=())


@functools.cache
def intercept() -> None:
    from torch._inductor.codegen.simd import SIMDScheduling
    from torch._inductor.fx_passes import pad_mm
    from torch._inductor.runtime.coordinate_descent_tuner import CoordescTuner

    wrap(pad_mm, "_should_pad", _pad)
    wrap(SIMDScheduling, "_codegen_mix_order_reduction", _mix)
    wrap(CoordescTuner, "autotune_single_field", _split)


def _pad(stock: Callable[..., bool], *args: Any, **kwargs: Any) -> bool:
    key = key_of(functools.partial(_describe_padding, *args, **kwargs))
    answer = answer_to(key, PADDING)
    pad = bool(answer["pad"] if answer else stock(*args, **kwargs))
    note(key, PADDING, pad=pad)
    return pad


def _describe_padding(match: Any, a: Any, b: Any, op: Any, input: Any = None) -> Any:
    from torch._inductor.fx_passes.pad_mm import should_exclude_padding_time

    def described(size: Any) -> Any:
        return size if is_static(size) else [hint(size)]

    tensors = [tensor for tensor in (a, b, input) if tensor is not None]
    layouts = [[str(t.dtype), *map(described, (*t.shape, *t.stride()))] for t in tensors]
    is_free = [should_exclude_padding_time(match, name) for name in ("mat1", "mat2")]
    return [PADDING, str(op), layouts, is_free]


def _mix(stock: Callable[..., Any], scheduling: Any, *reductions: Any) -> Any:
    with setting(_mixed, reductions):
        return stock(scheduling, *reductions)


def _split(stock: Callable[..., int], *args: Any, **kwargs: Any) -> int:
    key = key_of(_describe_split, _mixed.get())
    answer = answer_to(key, SPLIT)
    rows = int(answer["rows"] if answer else stock(*args, **kwargs))
    note(key, SPLIT, rows=rows)
    return rows


def _describe_split(reductions: tuple[Any, ...]) -> Any:
    loops = [[*map(describe_loop, reduction.get_nodes())] for reduction in reductions]
    return [SPLIT, loops] if loops else None
