"""Inductor's templates, cuBLASLt and pinned measurements on a real GPU."""

from unittest import mock

import pytest
import torch
from torch._inductor.select_algorithm import AlgorithmSelectorCache
from torch.nn import functional as F

import tunesmith
from tests.support import capture, generated_code, plan_with, publish, whole_problem
from tests.template_cases import Bottleneck, linear_gelu, templates_run
from tunesmith.codegen.measured import recording
from tunesmith.compiler.caches import bypassing_caches
from tunesmith.lookup.plan import Plan

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


def halves(*sizes):
    return [torch.randn(size, device="cuda", dtype=torch.float16) / 4 for size in sizes]


@pytest.mark.parametrize("changes", [{}, {"loads": "tma"}, {"fused": False}])
@pytest.mark.parametrize("options", [None, {"triton.cudagraphs": True}])
def test_a_linear_with_its_gelu(db, changes, options):
    inputs = halves((3, 100, 264), (200, 264), (200,))
    assert templates_run(db, linear_gelu, *inputs, options=options, **changes) == 1


def test_a_residual_block(db):
    model = Bottleneck().to("cuda", torch.float16, memory_format=torch.channels_last)
    (x,) = halves((4, 32, 15, 15))
    assert templates_run(db, model, x.contiguous(memory_format=torch.channels_last)) == 3


@pytest.mark.parametrize("rule", ["cublaslt_gelu", "through_cublas", "through_cublaslt"])
def test_the_other_library(db, rule):
    def model(x, weight, bias):
        return F.gelu(F.linear(x, weight, bias), approximate="tanh") @ weight

    inputs = halves((96, 64), (128, 64), (128,))
    captured = capture(model, *inputs)
    publish(db, captured, plan_with(captured, rule))
    tunesmith.enable(db)
    result, code = generated_code(model, *inputs)
    assert ("aten._addmm_activation" if "gelu" in rule else "= torch.ops.aten.addmm") in code
    torch.testing.assert_close(result, model(*inputs), atol=2e-2, rtol=2e-2)


def test_max_autotune_is_replayed_without_asking_for_timings():
    inputs = halves((512, 256), (256, 256), (256,))
    problem = whole_problem(capture(linear_gelu, *inputs, mode="max-autotune-no-cudagraphs"))
    with bypassing_caches(), recording() as choices:
        problem.baseline.load(b"")
    assert "algorithm" in {variant.name for variant in choices.values()}
    with bypassing_caches(), mock.patch.object(AlgorithmSelectorCache, "lookup") as timings:
        problem.candidate(Plan(choices), {}).load(b"")
    timings.assert_not_called()
