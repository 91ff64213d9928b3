"""A worker's compile of a stored graph stands for the user's own."""

import re

import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters
from torch._inductor.utils import run_and_get_code

from tests.support import capture, generated_code, plan_with, whole_problem
from tunesmith.compiler.caches import bypassing_caches
from tunesmith.compiler.replay import compile_graph
from tunesmith.rules.registry import registered
from tunesmith.workers.bench import Bench


def launches(code):
    return re.findall(r"^ +(cpp_fused|extern_kernels\.\w+)\w*\(", code, re.MULTILINE)


def test_a_training_step_is_split_into_the_same_kernels_as_the_users():
    def model(x, w):
        return nn.functional.layer_norm((x @ w).relu(), (8,)) @ w.T

    inputs = torch.randn(16, 4), torch.randn(4, 8, requires_grad=True)
    _, theirs = generated_code(model, *inputs, backward=True)
    problem = whole_problem(capture(model, *inputs))
    _, ours = run_and_get_code(problem.baseline.build)
    assert len(ours) == 2
    assert launches("\n".join(ours)) == launches(theirs) != []


def test_attention_with_dropout_is_fused_as_it_is_for_the_user():
    def model(q, k, v):
        weights = (q @ k.transpose(-2, -1)).div(3.0).softmax(-1)
        return nn.functional.dropout(weights, 0.4) @ v

    def fusions(compile_it):
        counters.clear()
        with bypassing_caches():
            compile_it()
        return counters["inductor"]["fuse_attention"]

    inputs = [torch.randn(2, 4, 8, 16, requires_grad=True) for _ in range(3)]
    problem = whole_problem(capture(model, *inputs))
    theirs = fusions(lambda: torch.compile(model)(*inputs))
    ours = fusions(lambda: compile_graph(problem.graph, problem.options, problem.baseline.rewrites))
    assert ours == theirs > 0


def test_loading_a_build_compiles_nothing():
    problem = whole_problem(capture(lambda x: (x @ x).cos(), torch.randn(4, 4, requires_grad=True)))
    artifact = problem.baseline.build().artifact
    with torch._inductor.utils.fresh_cache():  # as on another node
        counters.clear()
        problem.baseline.load(artifact)
        assert counters["aot_autograd"]["autograd_cache_hit"] == 1


def test_a_rule_does_not_make_a_deep_model_hold_every_layer_at_once():
    def model(x, centres):
        for _ in range(12):
            x = torch.cdist(x, centres, p=1).softmax(-1)
        return x

    captured = capture(model, torch.randn(256, 32), torch.randn(32, 32))
    problem = whole_problem(captured)
    candidate = problem.candidate(plan_with(captured, "broadcast_distance"), registered())
    bench = Bench(problem, b"")
    bench.load([(candidate, b"")])
    outcome = bench.screen(candidate.key)
    assert outcome.peak_bytes <= 1.02 * outcome.baseline_peak_bytes


def cached_step(cache, position, x):
    cache[position] = x
    position += 1
    return cache @ x.T


def depthwise_block():
    return nn.Sequential(nn.Conv2d(4, 4, 3, groups=4), nn.BatchNorm2d(4), nn.Dropout(0.3))


def attention(q):
    mixed = nn.functional.scaled_dot_product_attention(q, q, q, is_causal=True)
    return (mixed * torch.tensor(2.0) + torch.tensor([1.0, 2, 3, 4])) @ q.mT


@torch.library.custom_op("tunesmith_tests::fill", mutates_args=["out"])
def fill(x: torch.Tensor, out: torch.Tensor) -> None:
    out.copy_(x)


def filled_by_a_custom_operator(x):
    fill(x.sin(), out := torch.empty(4, 4))
    return out @ x


CASES = {
    "uninitialised memory": lambda: (filled_by_a_custom_operator, torch.randn(4, 4)),
    "updated inputs": lambda: (
        cached_step,
        torch.randn(8, 4),
        torch.tensor([7]),
        torch.randn(1, 4),
    ),
    "statistics and dropout": lambda: (depthwise_block(), torch.randn(2, 4, 8, 8)),
    "attention and constants": lambda: (attention, torch.randn(2, 2, 8, 4, requires_grad=True)),
    "sampling": lambda: (lambda x: torch.multinomial((x @ x).softmax(-1), 1), torch.randn(4, 4)),
}


@pytest.mark.parametrize("case", CASES)
def test_stock_and_rewritten_steps_agree_with_the_reference(case):
    captured = capture(*CASES[case]())
    problem = whole_problem(captured)
    rule = "shifted_multiply_adds" if "dropout" in case else "multiply_and_sum"
    candidate = problem.candidate(plan_with(captured, rule), registered())
    bench = Bench(problem, b"")
    bench.load([(candidate, b"")])
    assert bench.baseline().fault is None
    assert bench.screen(candidate.key).status == "ok"
