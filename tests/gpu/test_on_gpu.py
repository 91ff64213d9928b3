"""What only a real GPU can show."""

import time

import pytest
import torch

import tunesmith
from tests.support import capture, generated_code, publish, whole_problem
from tunesmith.codegen.harvest import Marked, harvest
from tunesmith.codegen.launch import launch_branch
from tunesmith.codegen.problem import KernelCandidate
from tunesmith.devices.cuda_events import EventTimer
from tunesmith.lookup.plan import Plan
from tunesmith.workers import memory
from tunesmith.workers.bench import Bench
from tunesmith.workers.timers import sampler

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


def cuda(*size, **more):
    return torch.randn(*size, device="cuda", **more)


def test_device_timing_leaves_the_hosts_time_out():
    x = cuda(1024)

    def slow_launch():
        time.sleep(0.005)
        x.add_(1)

    assert 10 * sampler(slow_launch, "cuda", "device")() < sampler(slow_launch, "cuda", "wall")()


def test_a_call_that_waits_for_the_gpu_is_noticed():
    x = cuda(1024)
    waits = EventTimer().times_the_host
    assert [waits(call) for call in (x.sum, lambda: x.sum().item())] == [False, True]


def test_peak_memory():
    # The allocator hands out a cached block whole where under 1 MiB of it would be left.
    assert 4 << 20 <= memory.peak_bytes(lambda: cuda(1 << 20), "cuda") <= 5 << 20


def test_the_reference_is_right_for_channels_last_pooling_and_fused_attention():
    def model(x, q):
        attended = torch.nn.functional.scaled_dot_product_attention(q, q, q)
        return torch.nn.functional.avg_pool2d(x, 3, 2, 1), attended

    x = cuda(4, 8, 16, 16).contiguous(memory_format=torch.channels_last).requires_grad_()
    q = cuda(2, 2, 32, 64, dtype=torch.bfloat16, requires_grad=True)
    problem = whole_problem(capture(model, x, q))
    ours = problem.baseline.load(b"").checked(problem.inputs(1))
    exact = problem.reference(problem.inputs(1), exact=True).outputs
    for output, expected in zip(ours, exact, strict=True):
        torch.testing.assert_close(output.double(), expected, atol=0.1, rtol=0.05)


def test_harvested_kernels_run_alone_and_their_pins_reach_the_users_compile(db):
    def model(x):
        return (x * 2).sin().softmax(-1) * x

    x = cuda(256, 3000, requires_grad=True)
    captured = capture(model, x)
    problem = whole_problem(captured)
    choices = {}
    for kernel in harvest(problem, Marked.of(problem.baseline)):
        call = kernel.problem.call
        choices[call.source.key] = next(iter(launch_branch(call.source)))
        candidate = KernelCandidate(call, choices[call.source.key])
        bench = Bench(kernel.problem, b"")
        bench.load([(candidate, b"")])
        assert bench.screen(candidate.key).status == "ok"
    stock, _ = generated_code(model, x, backward=True)
    publish(db, captured, Plan(choices))
    tunesmith.enable(db)
    tuned, code = generated_code(model, x, backward=True)
    assert code.count("heuristics.fixed_config(") == len(choices) >= 2
    torch.testing.assert_close(tuned, stock)


def test_a_device_fault_fails_its_trial_alone(db):
    @tunesmith.rule(torch.ops.aten.bmm)
    def out_of_bounds(a, b):
        return a[(a[:, 0, 0].abs() * 1e9).long()] * b

    result = tunesmith.tune(lambda a: a @ a, cuda(65536, 4, 4), db=db, budget="60s")
    site = result.graphs[0].sites[0]
    assert [rejection.variant for rejection in site.rejected] == ["out_of_bounds"]
    assert site.choice == "multiply_and_sum"
