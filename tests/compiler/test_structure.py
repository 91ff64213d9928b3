"""Structural choices: in C++ for real, and in Triton as generated for a fake H100."""

from dataclasses import replace
from unittest import mock

import pytest
import torch

import tunesmith
from tests.compiler.fake_h100 import generate, move_to_cuda
from tests.support import capture, generated_code, publish, whole_problem
from tunesmith.codegen.groups import find_groups
from tunesmith.codegen.launch import is_valid, launch_branch
from tunesmith.codegen.offers import by_axis, listening
from tunesmith.codegen.source import KernelSource
from tunesmith.codegen.structure import EVERY_KERNEL
from tunesmith.compiler import kernels
from tunesmith.lookup.plan import InvalidPlanError, Plan
from tunesmith.space.variant import LAUNCH, PINNED, STRUCTURE, Variant

OPERATORS = (".tanh()", ".sin()")


def structure(**choices):
    return Variant.of(STRUCTURE, choices)


def test_a_choice_reaches_its_own_loops_in_each_layer_of_the_users_compile(db):
    def model(x, w):
        for _ in range(2):
            x = (x @ w).tanh()
        return (x @ w).sin()

    inputs = torch.randn(8, 64), torch.randn(64, 64) / 8
    captured = capture(model, *inputs)
    problem = whole_problem(captured)
    groups = {group.label: group for group in find_groups(problem, problem.baseline)}
    assert {label: group.occurrences for label, group in groups.items()} == {
        "fused tanh f32[8,64]": 2,
        "fused sin f32[8,64]": 1,
    }
    tanh = groups["fused tanh f32[8,64]"]
    assert [node.op for node in tanh.problem.graph.nodes] == ["input", "aten.tanh.default"]
    widest = tanh.offers["vector_width"][-1]

    publish(db, captured, Plan({tanh.site_key: structure(vector_width=widest)}))
    tunesmith.enable(db)
    result, code = generated_code(model, *inputs)
    torch.testing.assert_close(result, model(*inputs))
    functions = code.split('extern "C"')
    wide = {
        op: ["VectorizedN<float,4>" in each for each in functions if op in each] for op in OPERATORS
    }
    assert (all(wide[".tanh()"]), any(wide[".sin()"]), all(wide.values())) == (True, False, True)


@pytest.mark.parametrize(
    "choices",
    [
        {"structure/ab": structure(colour="red")},
        {"structure/ab": Variant("aten")},
        {"structure/../x": structure(split="1")},
    ],
)
def test_a_malformed_structure_makes_the_plan_invalid(choices):
    with pytest.raises(InvalidPlanError, match="not a structure"):
        Plan(choices).rewrites({})


def row_and_column_sums(x):
    return x.sum(1), (x * x).sum(0)


GRAPHS = {
    "long rows": (lambda x: x.sum(-1), (4, 32768)),
    "softmax": (lambda x: x.softmax(-1), (512, 2048)),
    "both ways": (row_and_column_sums, (512, 256)),
    "rows left over": (row_and_column_sums, (500, 256)),
    "groups": (lambda x: x.sum((1, 3)), (8, 64, 32, 16)),
    "transposed": (lambda x: x + x.T.sin(), (256, 256)),
}


@pytest.fixture(scope="module")
def on_h100():
    pytest.importorskip("triton")
    graphs = {}

    def sources(name, variant=None):
        if name not in graphs:
            function, size = GRAPHS[name]
            graphs[name] = move_to_cuda(capture(function, torch.randn(size)).graph)
        rewrites, texts = Plan({EVERY_KERNEL: variant} if variant else {}).rewrites({}), []

        def keep(text):
            texts.append(rewrites.edit_kernel(text) if rewrites.edit_kernel else text)
            return texts[-1]

        with mock.patch("torch._inductor.codegen.triton.has_triton_stable_tma_api", lambda: True):
            generate(graphs[name], replace(rewrites, edit_kernel=keep))
        return texts

    return sources


@pytest.mark.parametrize(
    ("name", "axis", "value", "sign"),
    [
        ("long rows", "split", "1", "r0_numel = 32768"),
        ("long rows", "reduction", "cooperative", "x_grid_barrier"),
        ("softmax", "reduction", "persistent", "heuristics.persistent_reduction("),
        ("softmax", "addressing", "descriptors", "make_tensor_descriptor"),
        ("both ways", "mix_order", "32", "'RSPLIT_SIZE': 32"),
        ("groups", "tiling", "2d", "R1_BLOCK"),
        ("transposed", "tiling", "1d", "'grid_type': 'Grid1D'"),
    ],
)
def test_an_offered_structure_changes_the_kernels_and_its_launches_compile_for_sm_90(
    on_h100, name, axis, value, sign
):
    stock = on_h100(name)
    with listening() as heard:
        on_h100(name)
    assert value in by_axis(heard)[axis]
    assert sign not in "".join(stock)
    (text,) = on_h100(name, structure(**{axis: value}))
    assert sign in text
    source = KernelSource.if_tunable(text)
    assert kernels.precompile(source.text).compile_results  # as stock would launch it
    smallest = next(iter(launch_branch(source)))
    assert kernels.precompile(source.pinned(smallest.params)).compile_results


def test_softmax_can_take_two_passes(on_h100):
    assert "online_softmax" in "".join(on_h100("softmax"))
    assert "online_softmax_" not in "".join(on_h100("softmax", structure(softmax="two_pass")))


def test_orders_are_not_mixed_where_a_tile_would_have_padding(on_h100):
    assert on_h100("rows left over", structure(mix_order="32")) == on_h100("rows left over")


def test_a_value_that_is_not_offered_changes_nothing(on_h100):
    unfit = structure(reduction="cooperative", split="7", vector_width="16")
    assert on_h100("softmax", unfit) == on_h100("softmax")


def test_a_structure_brings_its_launch_unless_that_does_not_fit(on_h100):
    persistent = structure(reduction="persistent")
    source = KernelSource.if_tunable(*on_h100("softmax", persistent))
    for warps, is_pinned in [(8, True), (3, False)]:
        launch = Variant.of(LAUNCH, {"XBLOCK": 2, "num_warps": warps})
        (text,) = on_h100("softmax", persistent.with_inner(source.shape_key, launch))
        assert ("fixed_config(" in text) == is_pinned


def test_stocks_launch_is_pinned_even_if_we_would_not_try_it_but_never_if_unsafe(on_h100):
    source = KernelSource.if_tunable(*on_h100("both ways", structure(mix_order="32")))
    idle = {"XBLOCK": 1, "RSPLIT_SIZE": 32, "NUM_STAGES": 1, "num_warps": 32}
    assert is_valid(source, Variant.of(PINNED, idle))
    assert not is_valid(source, Variant.of(LAUNCH, idle))
    for unsafe in ({"RSPLIT_SIZE": 16}, {"XBLOCK": 64}, {"XBLOCK": 3}):
        assert not is_valid(source, Variant.of(PINNED, idle | unsafe))
