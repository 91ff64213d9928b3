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
    # What follows a reduction lacks the reduced loops.
    accesses = [[*steps, *[0] * len(sizes)] for body in bodies for steps in strides_of(body)]
    gathers = any(steps[loop] > 1 for steps in accesses for loop in loops[-1:])
    offered: dict[str, list[int]] = {}
    if loops and (gathers or any(body.indirect_vars for body in bodies)):
        offered[_SCALAR] = []
    if all(dtype in cpp.VECTORIZABLE_DTYPES for dtype in _get_dtype_from_loopbodies(bodies)):
        for others in _vectorisable(accesses, len(sizes), may_transpose=not reduced):
            # Tails are generated apart, and a dynamic size could have one that no trial met.
            if others != loops and is_static(*(sizes[loop] for loop in others)):
                offered["+".join(f"loop{loop}" for loop in others)] = others
    loops = offered.get(picker.pick("tiling", offered) or "", loops)
    width = widths[0] if widths else cpu_vec_isa.pick_vec_isa().nelements(torch.float)
    if len(loops) == 1 and is_static(size := sizes[loops[0]]):
        wider = [str(width * times) for times in _WIDER if width * times <= size]
        width = int(picker.pick("vector_width", wider) or width)
    return [width] * len(loops), loops, *more


def _vectorisable(accesses: list[list[int]], depth: int, *, may_transpose: bool) -> list[list[int]]:
    """Each loop along which some tensor is contiguous; and each of those with the innermost."""
    loops = [loop for loop in range(depth) if any(steps[loop] == 1 for steps in accesses)]
    tiles = [[loop, depth - 1] for loop in loops[:-1]] if depth - 1 in loops else []
    return [[loop] for loop in loops] + (tiles if may_transpose else [])
