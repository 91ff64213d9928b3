"""Handwritten kernels on a real GPU, from capture to lookup."""

from unittest import mock

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import tunesmith
from tests.handwritten.kernels import captured, config, over, publish

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
N = 1_000_003


def add(x, y, n, BLOCK: tl.constexpr):
    """With a block of 4096 it is wrong, and with one of 2048 it writes beyond its output."""
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if BLOCK != 4096:
        tl.atomic_add(y + i, tl.load(x + i, i < n, 1.0), (i < n) | (BLOCK == 2048))
    else:
        tl.store(y + i, 0.0, i < n)


def marks(y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, BLOCK, i < n)


def product(a, b, c, K, BLOCK: tl.constexpr):
    row, column = tl.program_id(0) * BLOCK, tl.program_id(1) * BLOCK
    total = tl.zeros([BLOCK, BLOCK], tl.float32)
    for k in range(0, K, BLOCK):
        total = tl.dot(a.load([row, k]), b.load([k, column]), total)
    c.store([row, column], total.to(tl.float16))


def listed(function, blocks, key="n", **more):
    configs = [triton.Config({"BLOCK": block}, **more) for block in blocks]
    never = mock.Mock(side_effect=AssertionError("stock's benchmark ran"))
    return triton.autotune(configs, [key], do_bench=never)(triton.jit(function))


def tuned_site(db, program):
    (report,) = tunesmith.tune(program, db=db, disable=True).graphs
    (site,) = report.sites
    assert site.hit, site.note
    tunesmith.enable(db)
    return site


def test_wrong_configurations_are_rejected_and_lookup_compiles_only_the_winner(db):
    def check(kernel):
        x, y = torch.randn(N, device="cuda"), torch.randn(N, device="cuda")
        expected = x + y
        kernel[over(N)](x, y, N)
        assert torch.equal(y, expected)

    blocks = [256, 512, 1024, 2048, 4096]
    site = tuned_site(db, lambda: check(listed(add, blocks)))
    reasons = {each.variant: each.reason for each in site.rejected}
    assert "outside the memory of y" in reasons[str(config(2048))]
    assert "differs" in reasons[str(config(4096))]
    check(kernel := listed(add, blocks))
    assert len(kernel.fn.device_caches[torch.cuda.current_device()][0]) == 1


def test_descriptors_get_their_hook_and_a_tile_that_does_not_fit_is_passed_over(db):
    if torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("no tensor memory accelerator")

    def fit(arguments):
        for name in "abc":
            arguments[name].block_shape = [arguments["BLOCK"]] * 2

    def check():
        a, b, c = torch.randn(3, 1024, 1024, device="cuda", dtype=torch.float16)
        descriptors = [TensorDescriptor.from_tensor(each, [1, 8]) for each in (a, b, c)]
        kernel = listed(product, [128, 16, 32, 64], "K", pre_hook=fit, num_stages=6)
        kernel[lambda meta: (1024 // meta["BLOCK"],) * 2](*descriptors, 1024)
        torch.testing.assert_close(c, a @ b, rtol=1e-2, atol=1e-1)

    assert any("BLOCK=128" in each.variant for each in tuned_site(db, check).rejected)
    check()


@pytest.mark.parametrize("arguments", [{}, {"dynamic": True}, {"mode": "reduce-overhead"}])
def test_a_compiled_graph_takes_the_stored_configuration(db, arguments):
    kernel = listed(marks, [128, 256])

    def marked(x):
        y = torch.empty_like(x)
        kernel[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](y, x.numel())
        return y + x

    torch.compiler.reset()
    compiled, x = torch.compile(marked, fullgraph=True, **arguments), torch.zeros(N, device="cuda")
    launches = captured(lambda: compiled(x)).kernels
    for block in (128, 256):
        publish(db, launches, config(block))
        tunesmith.enable(db)
        assert [compiled(x).unique().item() for _ in range(3)] == [block] * 3
        tunesmith.disable()


def test_a_first_launch_inside_a_cuda_graph_is_looked_up(db):
    kernel, y = listed(marks, [128, 256]), torch.zeros(N, device="cuda")
    publish(db, captured(lambda: kernel[over(N)](y, N)).kernels, config(128))
    y.zero_()
    tunesmith.enable(db)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        kernel[over(N)](y, N)
    graph.replay()
    assert y.unique().item() == 128
