"""Choices about one Triton kernel: its tiles, its kind of reduction, and its addressing."""

from typing import Any

import torch
from torch._inductor import config
from torch._inductor.choices import InductorChoices
from torch._inductor.codegen.simd import SIMDScheduling
from torch._inductor.runtime.hints import DeviceProperties
from torch._inductor.virtualized import V
from torch.utils import _triton

from tunesmith.compiler.reductions import may_cooperate, mixed_rows_for
from tunesmith.compiler.scope import wrap
from tunesmith.compiler.structure import Picker, current, generating, is_static, order_loops

_LONGEST_PERSISTENT = 1 << 15  # 32 warps of 32 elements a thread; longer rows spill
_FIRST_WITH_TMA = 90
_ADDRESSING = {
    "block_pointers": {"triton.use_block_ptr": True},
    "descriptors": {"triton.use_tensor_descriptor": True, "assume_aligned_inputs": True},
}
_TILINGS = {
    f"{tiles}d": {
        "triton.prefer_nd_tiling": True,
        "triton.tile_reductions": tiles > 1,
        "triton.max_tiles": tiles,
    }
    for tiles in (1, 2, 3)
}


def open_points() -> None:
    wrap(SIMDScheduling, "codegen_node", _kernel)
    wrap(SIMDScheduling, "codegen_mix_order_reduction", _mixed_kernel)
    wrap(SIMDScheduling, "get_tiling_and_scores", _tiling)
    wrap(InductorChoices, "triton_kernel_kwargs", _kind_of_reduction)


def _kernel(stock: Any, scheduling: Any, fused: Any) -> Any:
    with generating(fused) as picker:
        if picker is None:
            return stock(scheduling, fused)
        order_loops(fused, picker)
        with config.patch(_addressing(fused, picker)):
            return stock(scheduling, fused)


def _mixed_kernel(stock: Any, scheduling: Any, fused: Any) -> Any:
    with generating(fused) as picker:
        rows = picker and picker.pick("mix_order", mixed_rows_for(fused.node1))
        with config.patch({"triton.mix_order_reduction_split_size": int(rows)} if rows else {}):
            return stock(scheduling, fused)


def _addressing(fused: Any, picker: Picker) -> dict[str, Any]:
    # Asked of torch 2.16 and later, whose Triton may have dropped them.
    has_block_pointers = getattr(_triton, "has_triton_block_ptr", lambda: True)()
    offered = ["block_pointers"] if has_block_pointers else []
    if _may_use_descriptors(fused):
        offered.append("descriptors")
    return _ADDRESSING.get(picker.pick("addressing", offered) or "", {})


def _may_use_descriptors(fused: Any) -> bool:
    """A descriptor of memory that is not aligned is a fault on the device."""
    device: torch.device = fused.get_device()
    accesses = list(fused.read_writes.reads_and_writes())
    return (
        device.type == "cuda"
        and DeviceProperties.create(device).cc >= _FIRST_WITH_TMA
        and is_static(*fused.group[1])
        and not any(access.name in V.graph.unaligned_buffers for access in accesses)
    )


def _tiling(stock: Any, owner: Any, schedule: Any, rows: Any, length: Any = 1, *more: Any) -> Any:
    chosen = stock(owner, schedule, rows, length, *more)
    if (picker := current.get()) is None:
        return chosen
    others: dict[str, Any] = {}
    # The grid's further dimensions are short, and a dynamic size could outgrow them.
    for name in list(_TILINGS) if is_static(rows, length) else ["1d"]:
        with config.patch(_TILINGS[name]):
            tiles, scores = stock(owner, schedule, rows, length)
        if all(tiles != known for known, _ in (chosen, *others.values())):
            # Inductor picks the launch of a reduction with tiled rows by their scores.
            needs_scores = "y" in tiles and length != 1
            others[name] = tiles, scores or (dict.fromkeys(tiles, 1) if needs_scores else None)
    return others.get(picker.pick("tiling", others) or "", chosen)


def _kind_of_reduction(
    stock: Any, choices: Any, kind: Any, features: Any, arguments: Any, given: dict[str, Any]
) -> Any:
    given = stock(choices, kind, features, arguments, given)
    picker = current.get()
    is_forced = given.get("override_persistent_reduction") or features.contains_op("scan")
    if picker is None or is_forced or not features.is_reduction():
        return given
    rows, length = features.numel, features.reduction_numel
    offered = []
    if V.choices.should_use_persistent_reduction(features, False):
        offered.append("looped")
    elif is_static(length) and length <= _LONGEST_PERSISTENT:
        offered.append("persistent")
    is_flat = len(arguments[0]) == 2 and is_static(rows, length)
    if is_flat and may_cooperate(V.graph.get_current_device_or_throw(), int(rows), int(length)):
        offered.append("cooperative")
    if (chosen := picker.pick("reduction", offered)) is None:
        return given
    return given | {
        "override_persistent_reduction": chosen == "persistent",
        "override_cooperative_reduction": chosen == "cooperative",
    }
