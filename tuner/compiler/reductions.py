"""Choices about reductions that are made before any kernel exists, and decide which ones do."""

import functools
import warnings
from typing import Any

import torch
from torch._inductor import config, inductor_prims, lowering
from torch._inductor.choices import InductorChoices
from torch._inductor.runtime.hints import DeviceProperties
from torch._inductor.scheduler import MixOrderReduction
from torch._inductor.virtualized import V

from tunesmith.compiler.origins import is_generated
from tunesmith.compiler.scope import wrap
from tunesmith.compiler.structure import is_static, picker_for, picker_for_loops

_MIXED_ROWS = (16, 32, 64, 128)  # for each program of a mix-order reduction
_LEAST_PIECE = 32  # elements; a warp's worth
_MOST_WAVES = 4  # with more rows than this for each SM, the GPU is full without a split
_LEAST_COOPERATIVE_ROW = 8192  # shorter rows do not repay a barrier across the grid
_LONGEST = "tunesmith_longest_reduction"


def open_points() -> None:
    wrap(InductorChoices, "reduction_split_factor", _split_factor)
    wrap(MixOrderReduction, "can_fuse", _mixes_orders)
    op = inductor_prims.prepare_softmax_online
    stock = lowering.lowerings[op]
    lowering.lowerings[op] = functools.wraps(stock)(functools.partial(_softmax_statistics, stock))


def may_cooperate(device: torch.device, rows: int, length: int) -> bool:
    """The programs wait for each other, so two for each row must fit on the GPU at once."""
    fits = 2 * rows <= DeviceProperties.create(device).multi_processor_count
    return device.type == "cuda" and fits and length >= _LEAST_COOPERATIVE_ROW


def _split_factor(stock: Any, *args: Any, inner_reduction: bool) -> Any:
    split, node = stock(*args, inner_reduction=inner_reduction), V.graph.current_node
    device, length, rows = args[-3:]  # it is a static method in older versions
    # A split scan adds in an order that changes from run to run.
    is_reduction = node is not None and is_generated(node) and "cum" not in str(node.target)
    picker = picker_for([node]) if is_reduction else None
    # The second stage comes here too, for the same node.
    if picker is None or length < node.meta.setdefault(_LONGEST, length):
        return split
    if may_cooperate(device, rows, length) and picker.pick("reduction", ["cooperative"]):
        return 1
    processors = DeviceProperties.create(device).multi_processor_count
    programs = rows if inner_reduction else rows // _LEAST_PIECE  # columns go a warp at a time
    if split > 1:
        others = {1, max(split // 4, 1), max(split // 2, 1), 2 * split, 4 * split}
    else:
        others = {4, 16} if programs < _MOST_WAVES * processors else set()
    offered = [str(n) for n in sorted(others - {split}) if n * _LEAST_PIECE <= length]
    return int(picker.pick("split", offered) or split)


def mixed_rows_for(reduction: Any) -> list[str]:
    """Only those that leave no row over: torch 2.11 adds a tile's padding into the column sums."""
    sizes = MixOrderReduction.get_numel_rnumel(reduction)
    rows = sizes[0] if MixOrderReduction.is_contiguous_node(reduction) else sizes[1]
    return [str(each) for each in _MIXED_ROWS if is_static(rows) and rows % each == 0]


def _mixes_orders(stock: Any, owner: Any, first: Any, second: Any) -> Any:
    """Whether reductions along the rows and the columns of one tensor share a kernel."""
    mixes = stock(owner, first, second)
    if not (first.is_reduction() and second.is_reduction()):
        return mixes
    if (picker := picker_for_loops([*first.get_nodes(), *second.get_nodes()])) is None:
        return mixes
    if mixes:
        return picker.pick("mix_order", ["apart", *mixed_rows_for(first)]) != "apart"
    with config.patch({"triton.mix_order_reduction_non_strict_mode": True}):
        is_legal = stock(owner, first, second)
    return bool(is_legal and picker.pick("mix_order", mixed_rows_for(first)))


def _softmax_statistics(stock: Any, x: Any, dim: int) -> Any:
    picker = picker_for([V.graph.current_node])
    if picker is None:
        return stock(x, dim)
    if not picker.pick("softmax", ["two_pass"]):
        with warnings.catch_warnings(action="ignore"):  # of a split, which here has been measured
            return stock(x, dim)
    largest = lowering.reduce_amax(x, dim, keepdims=True)
    powers = lowering.lowerings[torch.ops.aten.exp](lowering.sub(x, largest))
    return largest, lowering.sum_(powers, dim, keepdims=True)
