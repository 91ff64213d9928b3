"""Moving attention between a GPU's back ends, on fake tensors. tests/gpu checks the numbers."""

import re

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from tests.attention_calls import backward_call, forward_call, graph_of, operands, rule_for
from tests.compiler.fake_h100 import generate
from tunesmith.compiler.primitives import conformed
from tunesmith.graph.site import Site
from tunesmith.lookup.plan import Plan
from tunesmith.rules.registry import registered

ALL = {"flash", "efficient", "cudnn", "decomposed"}


@pytest.mark.parametrize(
    ("source", "problem", "offered"),
    [
        ("flash", {}, ALL),
        ("cudnn", {}, ALL),
        ("efficient", {}, ALL),
        ("flash", {"queries": 200, "keys": 200, "causal": True}, ALL - {"decomposed"}),
        ("flash", {"key_heads": 2}, ALL),
        ("flash", {"size": 256}, ALL - {"cudnn"}),
        ("flash", {"queries": 1}, ALL - {"cudnn"}),
        ("flash", {"queries": 20, "keys": 16, "causal": True}, set()),
        ("efficient", {"queries": 20, "keys": 16, "causal": True}, {"decomposed"}),
        ("efficient", {"masked": True}, ALL - {"flash"}),
        ("cudnn", {"masked": True}, ALL - {"flash"}),
        ("efficient", {"dtype": torch.float32}, {"decomposed"}),
    ],
)
@pytest.mark.parametrize("make_call", [forward_call, backward_call])
def test_each_valid_back_end_gives_the_operators_sizes_and_types(
    make_call, source, problem, offered
):
    with FakeTensorMode():
        op, args = make_call(source, *operands(**problem))
        rule = rule_for(op)
        variants = list(rule.branch(args, {}))
        assert {variant.params["by"] for variant in variants} == offered - {source}
        for variant in variants:
            conformed(op(*args), rule.function(*args, **variant.params))


def test_dropout_stays_where_it_is():
    with FakeTensorMode():
        op, args = forward_call("flash", *operands())
        assert not list(rule_for(op).branch((*args[:3], 0.1), {}))


def test_only_the_decomposed_form_gives_a_bias_its_gradient():
    with FakeTensorMode():
        op, (*args, _, causal) = backward_call("efficient", *operands(masked=True))
        args = (*args, [True] * 4, causal)
        (variant,) = rule_for(op).branch(args, {})
        assert variant.params == {"by": "decomposed"}
        conformed(op(*args), rule_for(op).function(*args, **variant.params))


@pytest.mark.parametrize(
    ("source", "by", "problem"),
    [
        ("flash", "efficient", {"key_heads": 2}),
        ("efficient", "cudnn", {"masked": True}),
        ("cudnn", "efficient", {"masked": True}),
        ("cudnn", "flash", {}),
        ("flash", "decomposed", {}),
    ],
)
@pytest.mark.parametrize(("make_call", "outputs"), [(forward_call, 1), (backward_call, 3)])
def test_the_code_calls_the_chosen_kernel_alone(make_call, outputs, source, by, problem):
    pytest.importorskip("triton")
    with FakeTensorMode():
        op, args = make_call(source, *operands(**problem))
        (variant,) = (v for v in rule_for(op).branch(args, {}) if v.params["by"] == by)
        graph, site = graph_of(op, args, outputs)
    plan = Plan({Site.of_node(graph, site).key: variant})
    code = generate(graph, plan.rewrites(registered()))
    called = re.findall(r"buf\d+ = torch\.ops\.aten\._scaled_dot_product_([a-z]+)", code)
    assert called == ([] if by == "decomposed" else [by])
