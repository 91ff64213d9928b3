"""Every back end gives what the one that it replaces gives, in either direction."""

import pytest
import torch

from tests.attention_calls import backward_call, forward_call, graph_of, operands, rule_for
from tunesmith.graph.reference import reference

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]

COMMON = [{}, {"queries": 200, "keys": 200, "causal": True}, {"queries": 40, "keys": 72}]
CASES = [
    *((source, problem) for source in ("flash", "efficient", "cudnn") for problem in COMMON),
    ("flash", {"key_heads": 2}),
    ("flash", {"queries": 1, "keys": 300}),
    ("flash", {"size": 256}),
    ("cudnn", {"key_heads": 2}),
    ("cudnn", {"masked": True}),
    ("efficient", {"masked": True}),
    ("efficient", {"queries": 20, "keys": 16, "causal": True}),
    ("efficient", {"dtype": torch.float32}),
]


def assert_rules_agree(op, args, compared):
    rule, expected = rule_for(op), op(*args)
    variants = list(rule.branch(args, {}))
    assert variants
    for variant in variants:
        results = rule.function(*args, **variant.params)
        torch.testing.assert_close(
            list(results[:compared]),
            list(expected[:compared]),
            atol=0.05,
            rtol=0.02,
            msg=lambda message, variant=variant: f"{variant}: {message}",
        )


@pytest.mark.parametrize(("source", "problem"), CASES)
def test_forward(source, problem):
    # cuDNN's own logsumexp of a fully masked query is unspecified.
    compared = 1 if source == "cudnn" and problem.get("masked") else 2
    assert_rules_agree(*forward_call(source, *operands(**problem)), compared)


@pytest.mark.parametrize(("source", "problem"), CASES)
def test_backward(source, problem):
    assert_rules_agree(*backward_call(source, *operands(**problem)), compared=3)


@pytest.mark.parametrize(("source", "problem"), CASES)
@pytest.mark.parametrize(("make_call", "outputs"), [(forward_call, 2), (backward_call, 3)])
def test_the_reference_means_what_the_kernel_does(make_call, outputs, source, problem):
    op, args = make_call(source, *operands(**problem))
    graph, _ = graph_of(op, args, outputs)
    exact = reference(graph, list(filter(torch.is_tensor, args)), "cuda", exact=True).outputs
    stock = [each.double() for each in op(*args)[:outputs]]
    torch.testing.assert_close(stock, exact, atol=0.05, rtol=0.02, equal_nan=True)
