"""Calls to each of a GPU's attention operators, on real tensors or fake ones."""

import math

import torch

from tunesmith.graph.ir import GETITEM, INPUT, Graph, Node, Ref
from tunesmith.graph.spec import TensorSpec
from tunesmith.rules.registry import registered

aten = torch.ops.aten


def operands(
    queries=49, keys=49, key_heads=4, size=32, causal=False, masked=False, dtype=torch.bfloat16
):
    def heads(count, length):
        return torch.randn(2, length, count, size, device="cuda", dtype=dtype).transpose(1, 2)

    bias = None
    if masked:  # with aligned rows, of which the first is all masked
        rows = torch.randn(2, 1, queries, -(-keys // 16) * 16, device="cuda", dtype=dtype)
        rows.select(2, 0).fill_(-math.inf)
        bias = rows.narrow(3, 0, keys).expand(2, 4, queries, keys)
    return heads(4, queries), heads(key_heads, keys), heads(key_heads, keys), bias, causal


def forward_call(back_end, query, key, value, bias, causal):
    op = getattr(aten, f"_scaled_dot_product_{back_end}_attention").default
    options = () if back_end == "flash" else (bias, True)
    return op, (query, key, value, *options, 0.0, causal)


def backward_call(back_end, query, key, value, bias, causal):
    forward, args = forward_call(back_end, query, key, value, bias, causal)
    output, logsumexp, *rest = forward(*args)
    op = getattr(aten, f"_scaled_dot_product_{back_end}_attention_backward").default
    first = (torch.randn_like(output), query, key, value)
    if back_end == "efficient":
        return op, (*first, bias, output, logsumexp, *rest, 0.0, [True, True, True, False], causal)
    lengths, state = rest[:4], rest[4:6]
    if back_end == "flash":
        return op, (*first, output, logsumexp, *lengths, 0.0, causal, *state)
    return op, (*first, output, logsumexp, *state, bias, *lengths, 0.0, causal)


def graph_of(op, args, outputs):
    nodes = []

    def add(*fields):
        nodes.append(Node(*fields))
        return Ref(len(nodes) - 1)

    refs = [add(INPUT, TensorSpec.of(arg)) if torch.is_tensor(arg) else arg for arg in args]
    specs = tuple(map(TensorSpec.of, op(*args)))
    site = add(str(op), specs, refs, {})
    results = [add(GETITEM, specs[at], [site, at]).index for at in range(outputs)]
    return Graph(tuple(nodes), tuple(results)), site.index


def rule_for(op):
    (rule,) = (r for r in registered().values() if r.op == str(op) and "reroute" in r.name)
    return rule
