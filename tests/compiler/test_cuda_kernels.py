"""The CUDA path as far as it goes with no GPU: generated from fake tensors, compiled for sm_90."""

import random
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from tests.compiler.fake_h100 import generate, move_to_cuda
from tests.support import capture, plan_with
from tunesmith.codegen.launch import launch_branch
from tunesmith.codegen.source import KernelSource
from tunesmith.compiler import kernels
from tunesmith.lookup.plan import Plan
from tunesmith.rules.registry import registered
from tunesmith.space.variant import LAUNCH, Variant

pytest.importorskip("triton")


def on_cuda(function, *inputs):
    captured = capture(function, *inputs)
    return replace(captured, graph=move_to_cuda(captured.graph))


def kernels_of(captured, plan=None):
    texts = []
    rewrites = (plan or Plan()).rewrites(registered())
    generate(captured.graph, replace(rewrites, edit_kernel=lambda t: texts.append(t) or t))
    return [KernelSource.if_tunable(text) for text in texts]


@pytest.fixture(scope="module")
def mixed():
    def model(a, b, c, d):
        return a.sin(), b + b.T, c.softmax(-1), d.sum(-1)

    sizes = [(100_000,), (512, 512), (4096, 100), (300, 5000)]
    captured = on_cuda(model, *map(torch.randn, sizes))
    return captured, kernels_of(captured)


def test_each_kind_of_kernel_has_its_own_axes(mixed):
    assert sorted(sorted(launch_branch(source).axes) for source in mixed[1]) == [
        ["R0_BLOCK", "XBLOCK", "num_warps"],
        ["XBLOCK", "YBLOCK", "num_warps"],
        ["XBLOCK", "num_warps"],
        ["XBLOCK", "num_warps"],
    ]


def test_legal_launches_compile_for_sm_90(mixed):
    for source in mixed[1]:
        for variant in random.Random(0).sample(list(launch_branch(source)), 2):
            (result,) = kernels.precompile(source.pinned(variant.params)).compile_results
            assert {**result.config.kwargs, "num_warps": result.config.num_warps} == variant.params


@pytest.mark.parametrize(
    "params",
    [
        {"XBLOCK": 100, "num_warps": 1},  # not a power of two
        {"XBLOCK": 8192, "num_warps": 8},  # past what Inductor's masks allow for
        {"XBLOCK": 4096, "num_warps": 64},  # too many threads
        {"XBLOCK": 32, "num_warps": 8},  # threads with nothing to do
        {"XBLOCK": 128},
    ],
)
def test_illegal_launches_are_in_no_space(mixed, params):
    (pointwise,) = (source for source in mixed[1] if list(source.size_hints) == ["x"])
    assert Variant.of(LAUNCH, {"XBLOCK": 128, "num_warps": 4}) in launch_branch(pointwise)
    assert Variant.of(LAUNCH, params) not in launch_branch(pointwise)


def test_a_plan_pins_its_kernel_alone_and_never_illegally(mixed):
    captured, (first, second, *_) = mixed
    illegal = Variant.of(LAUNCH, {"XBLOCK": 3, "num_warps": 1})
    plan = Plan({first.key: next(iter(launch_branch(first))), second.key: illegal})
    assert generate(captured.graph, plan.rewrites({})).count("heuristics.fixed_config(") == 1


def test_a_kernels_key_tells_types_apart_and_ignores_its_place():
    def key(function, *inputs):
        return {source.key for source in kernels_of(on_cuda(function, *inputs))}

    half = torch.randn(1000, dtype=torch.float16)
    alone = key(lambda x: x.exp(), half)
    assert alone != key(lambda x: x.exp(), half.bfloat16())
    assert alone < key(lambda y, x: (y.cos(), x.exp()), torch.randn(7), half)


def causal_conv(x, w):
    return F.silu(F.conv1d(x, w, padding=3, groups=x.shape[1])[..., : x.shape[2]])


@pytest.mark.parametrize(
    ("rule", "function", "sizes", "most_kernels"),
    [
        ("multiply_and_sum", torch.bmm, [(512, 4, 4), (512, 4, 4)], 1),
        ("shifted_multiply_adds", causal_conv, [(2, 64, 256), (64, 1, 4)], 1),
        ("broadcast_distance", lambda a, b: torch.cdist(a, b).amin(-1), [(512, 3), (512, 3)], 2),
        ("two_stage_argmax", lambda x: x.argmax(-1), [(16, 15200)], 3),
    ],
)
def test_rules_fuse_with_their_neighbours_and_compile_for_sm_90(
    rule, function, sizes, most_kernels
):
    captured = on_cuda(function, *map(torch.randn, sizes))
    sources = kernels_of(captured, plan_with(captured, rule))
    assert 1 <= len(sources) <= most_kernels
    if rule == "broadcast_distance":  # no kernel writes out all the distances
        assert all("r0_" in source.size_hints for source in sources)
    for source in sources:
        assert kernels.precompile(source.text).compile_results
