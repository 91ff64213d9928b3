"""One configuration of one of Inductor's Triton templates, with nothing to choose or to time."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._inductor import ir, lowering, utils
from torch._inductor.kernel import bmm, conv, mm
from torch._inductor.kernel.mm_common import mm_args
from torch._inductor.select_algorithm import realize_inputs
from torch._inductor.virtualized import V
from torch.utils._ordered_set import OrderedSet

from tunesmith.compiler.epilogues import ChannelsLastKernel, EpilogueKernel, output_of
from tunesmith.compiler.legality import DESCRIPTOR_ALIGNMENT

Settings = Mapping[str, Any]
# By torch version, where a choice lists the inputs whose producers may be fused into it.
_FUSIBLE_INPUTS = (
    "allowed_prologue_inps",
    "load_input_fusion_allowed_inputs",
    "store_output_fusion_allowed_inputs",
)


def lower_product(a: Any, b: Any, bias: Any, settings: Settings) -> Any:
    *_, depth, layout, a, b = mm_args(a, b)
    for operand in (a, b):
        ir.as_storage_and_layout(operand, freeze=True)  # its strides go into the kernel's text
    is_even = V.graph.sizevars.statically_known_multiple_of(depth, settings["block_k"])
    constants = {
        "GROUP_M": settings["group_m"],
        "EVEN_K": bool(is_even),
        "ACC_TYPE": "tl.float32",
        "USE_FAST_ACCUM": False,
        "ALLOW_TF32": torch.backends.cuda.matmul.fp32_precision == "tf32",
    }
    template = mm.mm_template if len(layout.size) == 2 else bmm.bmm_template
    # A rule saw eager's layouts. Inductor may have chosen others, which plain loads can all read.
    if settings["loads"] == "tma" and _suits_descriptor(a) and _suits_descriptor(b):
        template = mm.persistent_tma_mm_template
        constants |= {
            "A_ROW_MAJOR": bool(a.get_stride()[1] == 1),
            "B_ROW_MAJOR": bool(b.get_stride()[1] == 1),
            "NUM_SMS": utils.get_num_sms(),
            "TMA_EXPERIMENTAL_API": False,
        }
    return _instantiate(template, (a, b), bias, layout, settings, constants)


def _suits_descriptor(matrix: Any) -> bool:
    layout, step = matrix.get_layout(), DESCRIPTOR_ALIGNMENT // matrix.get_dtype().itemsize
    outer = [stride for stride in layout.stride if stride != 1]
    if len(outer) != 1 or outer[0] == 0 or matrix.get_name() in V.graph.unaligned_buffers:
        return False
    is_multiple = V.graph.sizevars.statically_known_multiple_of
    return all(is_multiple(each, step) for each in (*outer, layout.offset))


def lower_convolution(
    x: Any, weight: Any, bias: Any, stride: Any, padding: Any, groups: int, settings: Settings
) -> Any:
    """The result is channels-last, as under Inductor's own layout optimisation."""
    rank = len(stride)
    order = [rank + 1, 0, *range(rank, 0, -1)]
    x, weight = (
        ir.ExternKernel.require_stride_order(ir.ExternKernel.realize_input(operand), order)
        for operand in (x, weight)
    )
    size = utils.convert_shape_to_inductor(V.graph.current_node.meta["val"].shape)
    layout = ir.FixedLayout(x.get_device(), x.get_dtype(), [size[0], *size[2:], size[1]])
    taps = V.graph.sizevars.guard_int_seq(weight.get_size()[2:])
    constants: dict[str, Any] = {
        f"{name}_{axis}": value
        for name, values in {"KERNEL": taps, "STRIDE": stride, "PADDING": padding}.items()
        for axis, value in zip("DHW"[-rank:], values, strict=True)
    }
    constants |= {
        "call_sizes": size,
        "GROUPS": groups,
        "UNROLL": max(taps) == 1,
        "ALLOW_TF32": torch.backends.cudnn.conv.fp32_precision == "tf32",  # type: ignore[attr-defined]
    }
    template = conv.conv2d_template if rank == 2 else conv.conv3d_template
    result = _instantiate(template, (x, weight), bias, layout, settings, constants)
    return lowering.permute(result, [0, rank + 1, *range(1, rank + 1)])


def _instantiate(
    template: Any,
    operands: Sequence[Any],
    bias: Any,
    layout: Any,
    settings: Settings,
    constants: dict[str, Any],
) -> Any:
    if bias is not None:
        operands = (realize_inputs(lowering.expand(bias, layout.size)), *operands)
        constants |= {"prefix_args": 1, "epilogue_fn": lambda total, term: V.ops.add(total, term)}
    template = copy.copy(template)
    template.kernel_type = ChannelsLastKernel if len(layout.size) > 3 else EpilogueKernel
    choice = template.generate(
        input_nodes=tuple(operands),
        layout=layout,
        num_stages=settings["stages"],
        num_warps=settings["warps"],
        **{f"BLOCK_{axis.upper()}": settings[f"block_{axis}"] for axis in "mnk"},
        **constants,
    )
    # Arithmetic on the way in stops loads from running ahead, and stock times it before use.
    vars(choice).update({name: OrderedSet() for name in _FUSIBLE_INPUTS if hasattr(choice, name)})
    return output_of(choice, settings["fused"])
