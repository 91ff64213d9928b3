"""Choices about one nest of C++ loops: their order, which are vectorised, and how widely."""

from typing import Any

import torch
from torch._inductor import cpu_vec_isa
from torch._inductor.codegen import cpp
from torch._inductor.codegen.cpp_utils import _get_dtype_from_loopbodies, _get_loop_body
from torch._inductor.virtualized import V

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
    stored = {V.graph.get_dtype(name) for body in bodies for name in _buffers_of(body)}
    # Vectors of indices and of booleans are put together an element at a time.
    if loops and (gathers or not all(dtype.is_floating_point for dtype in stored)):
        offered[_SCALAR] = []
    if all(dtype in cpp.VECTORIZABLE_DTYPES for dtype in _get_dtype_from_loopbodies(bodies)):
        for others in _vectorisable(accesses, len(sizes), may_transpose=not reduced):
            # Tails are generated apart, and a dynamic size could have one that no trial met.
            if others != loops and is_static(*(sizes[loop] for loop in others)):
                offered["+".join(f"loop{loop}" for loop in others)] = others
    loops = offered.get(picker.pick("tiling", offered) or "", loops)
    register = cpu_vec_isa.pick_vec_isa().nelements(torch.float)
    width = widths[0] if widths else register
    if len(loops) == 1 and is_static(size := sizes[loops[0]]):
        # Conversions from half precision, and variances, have code for two registers at most.
        is_capped = stored & {torch.float16, torch.bfloat16} or any(map(_takes_variance, bodies))
        most = min(size, 2 * register) if is_capped else size
        wider = [str(n * register) for n in _WIDER if width < n * register <= most]
        width = int(picker.pick("vector_width", wider) or width)
    return [width] * len(loops), loops, *more


def _buffers_of(body: Any) -> list[str]:
    uses = (use for of_kind in body.memory_usage.values() for use in of_kind)
    return [use.buffer_name for use in uses if use.buffer_name]


def _takes_variance(body: Any) -> bool:
    reductions = body.root_block.graph.find_nodes(op="call_method", target="reduction")
    return any("welford" in str(node.args) for node in reductions)


def _vectorisable(accesses: list[list[int]], depth: int, *, may_transpose: bool) -> list[list[int]]:
    """Each loop along which some tensor is contiguous; and each of those with the innermost."""
    loops = [loop for loop in range(depth) if any(steps[loop] == 1 for steps in accesses)]
    tiles = [[loop, depth - 1] for loop in loops[:-1]] if depth - 1 in loops else []
    return [[loop] for loop in loops] + (tiles if may_transpose else [])
