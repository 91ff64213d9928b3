"""Flex attention's variants, run and checked against float64."""

import pytest
import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from tests.distances import steps
from tests.flex_calls import flex_sites
from tests.support import capture, whole_problem
from tunesmith.lookup.plan import Plan
from tunesmith.workers.bench import Bench

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
]


def operands(queries, grad):
    return [
        torch.randn(2, heads, length, 64, device="cuda", dtype=torch.bfloat16, requires_grad=grad)
        for heads, length in [(4, queries), (2, 256), (2, 256)]
    ]


def masked_with_a_bias():
    blocks = create_block_mask(lambda b, h, query, key: query >= key, None, None, 256, 256)

    def model(q, k, v, bias):
        def score_mod(score, batch, head, query, key):
            return score + bias[head, key]

        return flex_attention(q, k, v, score_mod, blocks, enable_gqa=True)

    return model, *operands(256, True), torch.randn(4, 256, device="cuda", requires_grad=True)


def plain(q, k, v):
    return flex_attention(q, k, v, enable_gqa=True)


CASES = {
    "masked, with a learnt bias": masked_with_a_bias,
    "plain training": lambda: (plain, *operands(256, True)),
    "decoding": lambda: (plain, *operands(1, False)),
}


def one_of_each_method(branch):
    nearest = sorted(branch, key=lambda variant: steps(branch, variant, branch.start))
    return {(v.params.get("by"), v.params.get("USE_TMA")): v for v in reversed(nearest)}.values()


@pytest.mark.parametrize("case", CASES)
def test_stock_and_each_method_agree_with_the_reference(case):
    captured = capture(*CASES[case]())
    problem = whole_problem(captured)
    candidates = [
        problem.candidate(Plan({tunable.site.key: variant}), {})
        for tunable in flex_sites(captured.graph)
        for branch in tunable.space.branches
        for variant in one_of_each_method(branch)
    ]
    assert len(candidates) >= 4
    bench = Bench(problem, b"")
    bench.load([(candidate, b"") for candidate in candidates])
    assert bench.baseline().fault is None
    outcomes = [(candidate.plan, bench.screen(candidate.key)) for candidate in candidates]
    assert [(plan, each.reason) for plan, each in outcomes if each.status != "ok"] == []
