"""A build spares another node its compile, and says when two programs are the same."""

from dataclasses import replace
from unittest import mock

import pytest
import torch

from tests.compiler.test_cuda_kernels import kernels_of, on_cuda
from tests.support import capture, plan_with, whole_problem
from tunesmith.codegen.problem import KernelCall, KernelCandidate
from tunesmith.compiler import kernels, triton_cache
from tunesmith.lookup.plan import Plan
from tunesmith.rules.registry import registered
from tunesmith.space.variant import LAUNCH, Variant

triton = pytest.importorskip("triton")


@pytest.fixture(scope="module")
def launch():
    captured = on_cuda(lambda x: x.sum(-1), torch.randn(300, 5000))
    (source,) = kernels_of(captured)
    call = KernelCall(source, [], captured.target)
    params = {"XBLOCK": 2, "R0_BLOCK": 128, "num_warps": 2}
    return lambda **more: KernelCandidate(call, Variant.of(LAUNCH, params | more))


def on_a_new_node(monkeypatch, folder):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(folder))
    torch._inductor.codecache.PyCodeCache.cache_clear()


def test_a_kernel_built_for_sm_90_is_not_compiled_again_elsewhere(launch, monkeypatch, tmp_path):
    on_a_new_node(monkeypatch, tmp_path / "builder")
    build = launch().build()
    (tmp_path / "builder").rename(tmp_path / "out of reach")
    on_a_new_node(monkeypatch, tmp_path / "device")
    triton_cache.install(build.artifact)
    backend = triton.backends.nvidia.compiler.CUDABackend
    with mock.patch.object(backend, "make_ttir", side_effect=AssertionError):
        assert launch().build().binary == build.binary
    assert build.resources.keys() == {"shared_bytes", "registers", "spills"}
    assert 0 < build.resources["registers"] <= 255


def test_a_binary_ignores_line_numbers_but_not_the_launch(launch, monkeypatch, tmp_path):
    on_a_new_node(monkeypatch, tmp_path)
    text = launch()._text
    binary = kernels.build(text, "a grid").binary
    assert binary == kernels.build(f"\n\n{text}", "a grid").binary
    assert binary != kernels.build(text, "another grid").binary
    assert launch().build().binary != launch(R0_BLOCK=256).build().binary


def test_too_much_shared_memory_is_refused_before_ptxas(launch):
    with triton_cache.refusing_shared_memory_over(0), pytest.raises(Exception, match="shared mem"):
        launch(XBLOCK=1, R0_BLOCK=1024, num_warps=4).build()


def test_plans_that_generate_the_same_code_have_one_binary():
    a = torch.randn(4, 4, requires_grad=True)
    problem = whole_problem(captured := capture(lambda a: a @ a, a))
    stock = problem.baseline
    idle = replace(stock, plan=Plan({"aten.cos.default/0": Variant("aten")}))
    rewritten = problem.candidate(plan_with(captured, "multiply_and_sum"), registered())
    first, again = stock.build(), stock.build()
    assert first.binary
    assert again.from_cache
    assert first.binary == again.binary == idle.build().binary != rewritten.build().binary
    assert len({each.build_key for each in (stock, idle, rewritten)}) == 3
