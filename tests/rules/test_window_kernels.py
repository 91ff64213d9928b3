"""The code that rules for products and windows give on an H100: few kernels, and direct loads."""

import re
from functools import partial

import pytest
import torch
import torch.nn.functional as F

from tests.compiler.fake_h100 import compiled_for_sm_90, move_to_cuda
from tests.support import capture
from tunesmith.lookup.plan import Plan
from tunesmith.rules.alternatives import tunable_sites
from tunesmith.rules.registry import registered

pytest.importorskip("triton")

aten = torch.ops.aten
INDIRECT = re.compile(r"tl\.load\(\w+ \+ \([^,]*tmp|tl\.device_assert|tl\.atomic_add")


def half(*size):
    return torch.zeros(size, dtype=torch.bfloat16)


def nhwc(*size):
    return half(*size).contiguous(memory_format=torch.channels_last)


def code_with(rule, params, function, *inputs):
    graph = move_to_cuda(capture(function, *inputs).graph)
    (choice,) = (
        {tunable.site.key: variant}
        for tunable in tunable_sites(graph, registered())
        for variant in tunable.space
        if variant.name == rule and variant.params == params
    )
    return compiled_for_sm_90(graph, Plan(choice).rewrites(registered()))[0]


def kernels_in(code):
    return code.count("@triton.jit")


def library_calls_in(code):
    return re.findall(r"^ +(?:extern_kernels|buf\d+ = torch\.ops\.aten)\.(\w+)", code, re.MULTILINE)


def max_pool_gradient(grad, x, indices):
    settings = [3, 3], [2, 2], [1, 1], [1, 1], False
    return aten.max_pool2d_with_indices_backward(grad, x, *settings, indices)


def depthwise_gradients(grad, x, weight):
    settings = [2], [1], [1], False, [0], x.shape[1], [True, True, False]
    return aten.convolution_backward(grad, x, weight, None, *settings)[:2]


def resizing_gradient(op, *flags):
    return lambda grad: op(grad, [32, 32], [2, 8, 16, 16], *flags)


TOGETHER, APART = {"separable": False}, {"separable": True}
IMAGE, POOLED = nhwc(2, 8, 32, 32), nhwc(2, 8, 16, 16)
GATHERS = {  # rule: parameters, function, inputs, most kernels
    "window_maxima": (TOGETHER, lambda x: F.max_pool2d_with_indices(x, 3, 2, 1), [IMAGE], 1),
    "gathered_max_gradient": ({}, max_pool_gradient, [POOLED, IMAGE, POOLED.long()], 2),
    "summed_windows": (APART, lambda x: F.avg_pool2d(x, 3, 1, 1), [IMAGE], 2),
    "summed_adaptive_windows": (TOGETHER, lambda x: F.adaptive_avg_pool2d(x, 3), [IMAGE], 1),
    "broadcast_nearest": ({}, lambda x: F.interpolate(x, scale_factor=2), [IMAGE], 1),
    "summed_blocks": ({}, resizing_gradient(aten.upsample_nearest2d_backward), [IMAGE], 1),
    "direct_linear": ({}, lambda x: F.interpolate(x, 50, mode="linear"), [half(2, 8, 32)], 1),
    "gathered_linear_gradient": (
        APART,
        resizing_gradient(aten.upsample_bilinear2d_backward, False),
        [IMAGE],
        4,  # two of them make the weights
    ),
    "grouped_multiply_adds": (
        {},
        lambda x, w: F.conv_transpose1d(x, w, stride=2, groups=8).relu(),
        [half(2, 8, 64), half(8, 1, 5)],
        1,
    ),
    "shifted_gradients": (
        {"gradients": "both"},
        depthwise_gradients,
        [half(2, 8, 32), half(2, 8, 64), half(8, 1, 3)],
        3,
    ),
}


@pytest.mark.parametrize("rule", GATHERS)
def test_gathers_load_directly_in_few_kernels(rule):
    params, function, inputs, most_kernels = GATHERS[rule]
    code = code_with(rule, params, function, *inputs)
    assert not INDIRECT.search(code)
    assert 1 <= kernels_in(code) <= most_kernels
    assert not library_calls_in(code)


def activated(x, weight, bias):
    return F.linear(x, weight, bias).relu()


def summed(x, weight, bias):
    return F.linear(x, weight, bias).sum(-1)


LINEAR = [torch.zeros(64, 64), torch.zeros(64, 64), torch.zeros(64)]
LAST = {"channels": "last"}


@pytest.mark.parametrize(
    ("rule", "params", "function", "inputs", "calls", "kernels"),
    [
        (
            "split_depth",
            {"splits": 4},
            F.linear,
            [half(16, 2048), half(64, 2048)],
            ["bmm_dtype"],
            1,
        ),
        ("padded_product", {"multiple": 8}, F.linear, [half(64, 256), half(257, 256)], ["mm"], 2),
        ("placed_bias", {"added": "inside"}, activated, LINEAR, ["addmm"], 1),
        ("placed_bias", {"added": "after"}, summed, LINEAR, ["mm"], 1),
        # Patches that already lie in rows are not copied.
        ("patch_product", LAST, partial(F.conv2d, stride=4), [half(8, 3, 4, 4)] * 2, ["mm"], 0),
        ("patch_product", LAST, F.conv1d, [half(2, 3, 64), half(16, 3, 5)], ["mm"], 3),
    ],
)
def test_products_reach_the_library_as_written(rule, params, function, inputs, calls, kernels):
    code = code_with(rule, params, function, *inputs)
    assert not INDIRECT.search(code)
    assert library_calls_in(code) == calls
    assert kernels_in(code) <= kernels
