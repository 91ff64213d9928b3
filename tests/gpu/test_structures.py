"""Every structure and pinned plan on a real GPU."""

from unittest import mock

import pytest
import torch
import torch.nn.functional as F

import tunesmith
from tests.support import capture, whole_problem
from tunesmith.codegen.groups import find_groups
from tunesmith.codegen.harvest import Marked, harvest
from tunesmith.codegen.launch import launch_branch
from tunesmith.codegen.problem import KernelCandidate
from tunesmith.codegen.structure import EVERY_KERNEL
from tunesmith.lookup.plan import Plan
from tunesmith.space.variant import STRUCTURE, Variant
from tunesmith.workers.bench import Bench

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


def cuda(*size):
    return torch.randn(*size, device="cuda", dtype=torch.bfloat16, requires_grad=True)


def screened(problem, candidate):
    bench = Bench(problem, b"")
    bench.load([(candidate, b"")])
    return bench.screen(candidate.key, special=True)


@pytest.mark.parametrize(
    ("function", "sizes"),
    [
        (lambda x: x.softmax(-1), [(16, 32768)]),
        (lambda x, w: F.rms_norm(x, w.shape, w), [(2048, 768), (768,)]),
        (lambda x: x + x.T.sin(), [(1000, 1000)]),
    ],
)
def test_each_offered_structure_and_a_launch_of_it_are_right(function, sizes):
    whole = whole_problem(capture(function, *(cuda(*size) for size in sizes)))
    groups = find_groups(whole, whole.baseline)
    assert groups
    for group in groups:
        for axis, values in group.offers.items():
            if axis == "addressing":
                continue  # a descriptor can fault, which only a worker survives
            plan = Plan({EVERY_KERNEL: Variant.of(STRUCTURE, {axis: values[0]})})
            candidate = group.problem.candidate(plan, {})
            assert screened(group.problem, candidate).status == "ok", plan
            for kernel in harvest(group.problem, Marked.of(candidate)):
                launch = next(iter(launch_branch(kernel.problem.call.source)))
                outcome = screened(kernel.problem, KernelCandidate(kernel.problem.call, launch))
                assert outcome.status == "ok", (plan, launch)


def test_a_tuned_model_compiles_and_runs_without_a_benchmark(db):
    from torch._inductor.runtime.benchmarking import benchmarker
    from torch._inductor.utils import fresh_cache

    def model(x, w):
        return F.layer_norm(x @ w, [1001]).softmax(-1)  # 1001 has stock time its padding

    inputs = cuda(4096, 1024), cuda(1024, 1001)
    tunesmith.tune(model, *inputs, db=db, budget="60s")
    calls = []
    for switch in (tunesmith.disable, lambda: tunesmith.enable(db)):
        switch()
        timed = mock.patch.object(benchmarker, "benchmark_gpu", wraps=benchmarker.benchmark_gpu)
        with fresh_cache(), timed as spy:
            result = torch.compile(model)(*inputs)
            torch.autograd.grad(result, inputs, torch.ones_like(result))
        calls.append(spy.call_count)
    assert calls[0] > calls[1] == 0
