"""Folding what follows a convolution into one cuDNN call: scale and shift, a residual, and ReLU."""

import functools
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch._inductor import inductor_prims
from torch._prims_common import (
    is_non_overlapping_and_dense_or_false,
    make_channels_last_strides_for,
)
from torch.fx import GraphModule, Node

from tunesmith.compiler.editing import add_call
from tunesmith.compiler.layouts import is_static
from tunesmith.compiler.lowering import nodes_at

aten = torch.ops.aten
_CONVERT = torch.ops.prims.convert_element_type.default
_AFFINE = (aten.mul.Tensor, aten.add.Tensor, aten.sub.Tensor)


@dataclass
class _Epilogue:
    nodes: list[Node]  # from the convolution to the ReLU
    steps: list[tuple[Any, Node]] = field(default_factory=list)  # with a value for each channel
    residual: Node | None = None


def fuse_epilogues(module: GraphModule, sites: set[str]) -> None:
    convolutions = nodes_at(module, sites)
    if not convolutions or not _keep_output_strides(module, convolutions):
        return
    for convolution in convolutions:
        if epilogue := _epilogue(convolution):
            _register_fakes()
            with module.graph.inserting_before(epilogue.nodes[-1]):
                epilogue.nodes[-1].replace_all_uses_with(_fused(convolution, epilogue))
            for node in reversed(epilogue.nodes):
                module.graph.erase_node(node)
    module.recompile()


def _keep_output_strides(module: GraphModule, convolutions: list[Node]) -> bool:
    """What follows will be channels-last, which the program must not see. False if it might."""
    *body, output = module.graph.nodes
    following = set(convolutions)
    for node in body:
        if following.intersection(node.all_input_nodes):
            following.add(node)
    results = {n: n.meta["val"] for n in output.all_input_nodes if n in following}
    images = {n: v for n, v in results.items() if isinstance(v, Tensor) and v.dim() > 1}
    if any("as_strided" in str(node.target) for node in following) or not all(
        is_static(*v.shape) and is_non_overlapping_and_dense_or_false(v) for v in images.values()
    ):
        return False
    with module.graph.inserting_before(output):
        for node, value in images.items():
            kept = add_call(node, inductor_prims.force_stride_order, (node, list(value.stride())))
            output.replace_input_with(node, kept)
    return True


def _epilogue(convolution: Node) -> _Epilogue | None:
    """None unless its sizes are fixed, and it alone leads to a ReLU."""
    result, found = convolution.meta["val"], _Epilogue([convolution])
    sizes = [size for node in convolution.all_input_nodes for size in node.meta["val"].shape]
    while is_static(*sizes) and len((last := found.nodes[-1]).users) == 1:
        (user,) = last.users
        found.nodes.append(user)
        if user.target is aten.relu.default:
            return found if user.meta["val"].dtype == result.dtype else None
        if user.target is _CONVERT and user.args[1] in (result.dtype, torch.float32):
            continue
        others = [arg for arg in user.args if arg is not last]
        if user.target not in _AFFINE or user.kwargs or found.residual or len(others) != 1:
            return None
        other: Any = others[0]
        value = other.meta["val"] if isinstance(other, Node) else None
        is_subtracted = user.target is aten.sub.Tensor and user.args[1] is last
        if not isinstance(value, Tensor) or is_subtracted:
            return None
        if tuple(value.shape) in ((result.shape[1], 1, 1), (1, result.shape[1], 1, 1)):
            found.steps.append((user.target, other))
        elif user.target is aten.add.Tensor and _is_alike(value, result):
            found.residual = other
        else:
            return None
    return None


def _is_alike(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and a.dtype == b.dtype


def _fused(convolution: Node, epilogue: _Epilogue) -> Node:
    def call(op: Any, *args: Any) -> Node:
        return add_call(convolution, op, args)

    def channels_last(node: Node) -> Node:
        strides = make_channels_last_strides_for(node.meta["val"].shape)
        return call(inductor_prims.force_stride_order, node, list(strides))

    arguments: Any = convolution.args
    x, weight, bias, *geometry, _, _, groups = arguments
    dtype = weight.meta["val"].dtype
    weight, bias = (node and call(_CONVERT, node, torch.float32) for node in (weight, bias))
    for op, operand in epilogue.steps:
        values = call(aten.reshape.default, call(_CONVERT, operand, torch.float32), [-1])
        if op is aten.mul.Tensor:
            weight = call(op, weight, call(aten.reshape.default, values, [-1, 1, 1, 1]))
            bias = bias and call(op, bias, values)
        elif bias:
            bias = call(op, bias, values)
        else:
            bias = values if op is aten.add.Tensor else call(aten.neg.default, values)
    x, weight = channels_last(x), channels_last(call(_CONVERT, weight, dtype))
    bias = bias and call(inductor_prims.force_stride_order, call(_CONVERT, bias, dtype), [1])
    if epilogue.residual:
        operands = (x, weight, channels_last(epilogue.residual), 1, bias)
        return call(aten.cudnn_convolution_add_relu.default, *operands, *geometry, groups)
    return call(aten.cudnn_convolution_relu.default, x, weight, bias, *geometry, groups)


@functools.cache
def _register_fakes() -> None:
    def result(x: Tensor, weight: Tensor, *rest: Any) -> Any:
        *_, stride, padding, dilation, groups = rest
        plain = aten.convolution(x, weight, None, stride, padding, dilation, False, [0, 0], groups)
        return torch.empty_like(plain, memory_format=torch.channels_last)

    for op in (aten.cudnn_convolution_relu.default, aten.cudnn_convolution_add_relu.default):
        if not op.has_kernel_for_dispatch_key(torch._C.DispatchKey.Meta):
            torch.library.register_fake(op.name(), result)
