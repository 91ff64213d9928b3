"""Choices about one nest of C++ loops: their order, which are vectorised, and how widely."""

from typing import Any

import torch
from torch._inductor import cpu_vec_isa
from torch._inductor.codegen import cpp
from torch._inductor.codegen.cpp_utils import _get_dtype_from_loopbodies, _get_loop_body

from tunesmith.compiler.scope import wrap
from tunesmith.compiler.structure import current, generating, is_static, order_loops, strides_of

_SCALAR = "scalar"
_WIDER = (2, 4)  # registers for each value; more accumulators hide the latency of an addition


def open_points() -> None:
    wrap(cpp.CppScheduling, "codegen_node", _nest)
    wrap(cpp.TilingSelect, "select_tiling", _vectors)


def _nest(stock: Any, scheduling: Any, fused: Any) -> Any:
    with generating(fused) as picker:
        if picker and not isinstance(fused, cpp.OuterLoopFusedSchedulerNode):
            order_loops(fused, picker)
        return stock(scheduling, fused)


def _vectors(stock: Any, select: Any, functions: Any, all_sizes: Any) -> Any:
    """Stock returns a width for each vectorised loop, and those loops. None means scalar code."""
    widths, loops, *more = stock(select, functions, all_sizes)
    if (picker := current.get()) is None:
        return widths, loops, *more
    bodies = _get_loop_body(functions)
    kept, reduced = max(all_sizes, key=lambda sizes: len(sizes[1]))
    sizes = [*kept, *reduced]
    offered: dict[str, list[int]] = {_SCALAR: []} if loops else {}
    # Tails are generated apart, and a dynamic size could have one that no trial met.
    is_free = is_static(*sizes)
    if is_free and all(t in cpp.VECTORIZABLE_DTYPES for t in _get_dtype_from_loopbodies(bodies)):
        for others in _vectorisable(bodies, len(sizes), may_transpose=not reduced):
            if others != loops:
                offered["+".join(f"loop{loop}" for loop in others)] = others
    loops = offered.get(picker.pick("tiling", offered) or "", loops)
    width = widths[0] if widths else cpu_vec_isa.pick_vec_isa().nelements(torch.float)
    if is_free and len(loops) == 1:
        wider = [str(width * times) for times in _WIDER if width * times <= sizes[loops[0]]]
        width = int(picker.pick("vector_width", wider) or width)
    return [width] * len(loops), loops, *more


def _vectorisable(bodies: list[Any], depth: int, *, may_transpose: bool) -> list[list[int]]:
    """Each loop along which some tensor is contiguous; and each of those with the innermost."""
    accesses = [steps for body in bodies for steps in strides_of(body)]
    loops = sorted({loop for steps in accesses for loop, step in enumerate(steps) if step == 1})
    tiles = [[loop, depth - 1] for loop in loops[:-1]] if depth - 1 in loops else []
    return [[loop] for loop in loops if loop < depth] + (tiles if may_transpose else [])
