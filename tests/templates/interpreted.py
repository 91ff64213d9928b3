"""Run in the simulation: our kernels under Triton's interpreter, by way of a stored plan."""

import math
import sys
from dataclasses import replace

import torch
from torch.nn.functional import conv2d, linear

import tunesmith
from tests.own_kernel_plans import own_plan
from tests.support import capture, generated_code, publish, whole_problem
from tunesmith.compiler import own_kernels
from tunesmith.compiler.replay import Sizing
from tunesmith.rules.registry import registered

OPTIONS = {"cpu_backend": "triton"}


def check(function, inputs, launches, only="", **settings):
    torch.compiler.reset()
    captured = capture(function, *inputs, options=OPTIONS)
    publish(sys.argv[1], captured, own_plan(captured.graph, only, **settings))
    tunesmith.enable(sys.argv[1])
    results, code = generated_code(function, *inputs, options=OPTIONS)
    assert code.count("heuristics.template(") == launches, code
    exact = function(*(each.double() for each in inputs))
    for result, wanted, eager in zip(results, exact, function(*inputs), strict=True):
        rounding = torch.finfo(result.dtype).eps
        torch.testing.assert_close(
            result.double(), wanted, rtol=rounding, atol=2e-4, equal_nan=True
        )
        assert (result.stride(), result.dtype) == (eager.stride(), eager.dtype)
    return code


def products():
    def projections(x, q, k, v, bias):
        return linear(x, q, bias), linear(x, k).relu(), linear(x, v[:, 3:])

    x, q, k, v = (torch.randn(s).half() for s in [(1, 5, 700), (130, 700), (97, 700), (97, 703)])
    x[0, 1, 699], q[129, 0], k[0, 0] = math.nan, math.inf, -math.inf
    inputs = x, q, k, v, torch.randn(130).half()
    assert "extern_kernels.mm" not in check(projections, inputs, 1, "addmm", programs=64)

    def by_rows(x, weight):
        return ((x.T @ weight[:, ::2]).abs(),)

    check(by_rows, (torch.randn(290, 19), torch.randn(290, 5902) / 4), 1, columns=128, programs=64)


def dynamic_sizes():
    def model(x, weight, taps):
        return (linear(conv2d(x, taps, padding=1, groups=4).flatten(1), weight),)

    x, weight, taps = torch.randn(17, 4, 2, 4), torch.randn(2048, 32), torch.randn(4, 1, 3, 3)
    torch._dynamo.maybe_mark_dynamic(x, 0)
    captured = capture(model, x, weight, taps, options=OPTIONS)
    problem = whole_problem(captured)
    plan = own_plan(captured.graph, columns=128)
    assert len(plan.choices) == 2
    # Compiled for 17 rows, in one block of 32.
    problem = replace(problem, graph=problem.graph.at([37]), sizing=Sizing((17,)))
    x, taps, weight = inputs = problem.inputs(0)
    results = problem.candidate(plan, registered()).load(b"").timed(inputs)
    torch.testing.assert_close(results, model(x, weight, taps), rtol=0, atol=1e-4)


def convolutions():
    def block(x, weight, bias):
        return (conv2d(x, weight, bias, padding=3, groups=6) * x,)

    x = torch.randn(2, 5, 11, 6).half().permute(0, 3, 1, 2)
    x[0, 0, 0, 10], x[1, 2, 4, 0] = math.nan, math.inf
    check(block, (x, torch.randn(6, 1, 7, 7).half(), torch.randn(6).half()), 1, strip=4)

    def strided(x, weight):
        return (conv2d(x[..., 1:], weight, None, (2, 3), (0, 4), (1, 2), 64),)

    check(strided, (torch.randn(1, 64, 6, 9), torch.randn(64, 1, 3, 5)), 1, group=32)


if __name__ == "__main__":
    own_kernels.runs_on = lambda _: True
    torch.manual_seed(0)
    products()
    convolutions()
    dynamic_sizes()
