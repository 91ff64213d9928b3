"""Inductor's templates as rules: generated for a fake H100, and run in simulation or on the CPU."""

from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import tunesmith
from tests.compiler.fake_h100 import compiled_for_sm_90, generate, move_to_cuda
from tests.support import (
    SIMULATED_TRITON,
    capture,
    generated_code,
    plan_with,
    publish,
    python,
    succeeded,
)
from tests.template_cases import Bottleneck, linear_gelu, starting_plan
from tunesmith.compiler.channels_last import moves_to_channels_last
from tunesmith.graph.laying_out import channels_last_strides, laid_out
from tunesmith.graph.regions import neighbourhood
from tunesmith.rules.alternatives import tunable_sites
from tunesmith.rules.registry import registered

pytest.importorskip("triton")


def on_cuda(function, *inputs):
    captured = capture(function, *inputs)
    return replace(captured, graph=move_to_cuda(captured.graph))


def halves(*sizes):
    return [torch.randn(size, dtype=torch.bfloat16) for size in sizes]


def test_a_residual_block_is_one_kernel_for_each_convolution():
    model = Bottleneck().bfloat16().to(memory_format=torch.channels_last)
    (x,) = halves((2, 32, 7, 7))
    graph = on_cuda(model, x.contiguous(memory_format=torch.channels_last)).graph
    code, kernels = compiled_for_sm_90(graph, starting_plan(graph).rewrites(registered()))
    assert len(kernels) == code.count(".run(") == 3 and "extern_kernels." not in code
    # The batch norm's four vectors are loaded as rows, and not as tiles.
    assert [kernel.count("[1, BLOCK_N]") for kernel in kernels] == [4, 4, 4]


def test_a_convolution_of_a_contiguous_model_is_timed_channels_last_and_so_fused():
    model = Bottleneck().bfloat16()
    graph = on_cuda(lambda x: model(model(x)).sum(), *halves((2, 32, 7, 7))).graph
    assert moves_to_channels_last(graph, {})
    convolutions = [at for at, node in enumerate(graph.nodes) if "convolution" in node.op]
    alone = neighbourhood(graph, convolutions[3])
    region = laid_out(alone, channels_last_strides(graph), keep_sites=True).graph
    assert starting_plan(region) == starting_plan(alone.graph)
    code = generate(region, starting_plan(region).rewrites(registered()))
    # The other launch stands for whatever writes its input in the whole graph.
    assert code.count(".run(") == 2 and "extern_kernels." not in code


@pytest.mark.parametrize(
    ("changes", "options", "launches"),
    [({"loads": "tma"}, {}, 1), ({"fused": False}, {}, 2), ({}, {"max_autotune": True}, 1)],
)
def test_a_linear_takes_in_its_gelu_if_asked(changes, options, launches):
    graph = on_cuda(linear_gelu, *halves((2, 50, 128), (64, 128), (64,))).graph
    code = generate(graph, starting_plan(graph, **changes).rewrites(registered()), options)
    assert code.count(".run(") == launches and "extern_kernels." not in code
    assert ("make_tensor_descriptor" in code) == ("loads" in changes)


def test_what_a_gpu_is_offered():
    def offers(a, b):
        (tunable,) = tunable_sites(on_cuda(torch.mm, a, b).graph, registered())
        return [point.params for point in tunable.space if point.name == "triton_product"]

    aligned, odd = offers(*halves((16, 64), (64, 64))), offers(*halves((16, 63), (63, 64)))
    assert {point["loads"] for point in aligned} == {"plain", "tma"}
    assert {point["loads"] for point in odd} == {"plain"}
    assert {point["block_m"] for point in aligned} == {16}
    assert not offers(torch.randn(16, 64).double(), torch.randn(64, 64).double())


@pytest.mark.parametrize(
    ("rule", "activation", "is_folded"),
    [
        ("cublaslt_relu", nn.ReLU(), True),
        ("cublaslt_gelu", nn.GELU("tanh"), True),
        ("cublaslt_gelu", nn.GELU(), False),
        ("cublaslt_relu", lambda y: y.relu() + y, False),
    ],
)
def test_cublaslt_takes_in_only_an_activation_of_the_same_meaning(rule, activation, is_folded):
    inputs = halves((2, 5, 16), (8, 16), (8,))
    captured = on_cuda(lambda x, w, b: activation(F.linear(x, w, b)), *inputs)
    code = generate(captured.graph, plan_with(captured, rule).rewrites(registered()))
    assert ("aten._addmm_activation.default(" in code) == is_folded == (".run(" not in code)
    assert ("use_gelu=True" in code) == (is_folded and "gelu" in rule)


def test_the_triton_templates_are_right_in_simulation(db):
    output = succeeded(python("-m", "tests.template_cases", db, env=SIMULATED_TRITON))
    assert output.split() == ["3", "1", "2"]


def test_the_cpp_template_is_right_with_its_epilogue_and_changing_weights(db):
    x, weight, bias = torch.randn(2, 35, 515), torch.randn(500, 515) / 20, torch.randn(500)
    captured = capture(linear_gelu, x, weight, bias)
    publish(db, captured, plan_with(captured, "cpp_product"))
    tunesmith.enable(db)
    result, code = generated_code(linear_gelu, x, weight, bias)
    (product,) = (kernel for kernel in code.split("cpp_pybinding") if "micro_gemm" in kernel)
    assert "erf" in product and "extern_kernels." not in code
    torch.testing.assert_close(result, linear_gelu(x, weight, bias), atol=1e-4, rtol=1e-4)
    result = torch.compile(linear_gelu)(x, weight.neg_(), bias)
    torch.testing.assert_close(result, linear_gelu(x, weight, bias), atol=1e-4, rtol=1e-4)
