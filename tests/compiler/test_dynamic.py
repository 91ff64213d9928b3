"""Graphs with dynamic sizes: capture, replay, and lookup's choice at each call."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.utils import counters

import tunesmith
from tests.support import capture, plan_with, publish, whole_problem
from tunesmith.compiler.primitives import stored
from tunesmith.compiler.replay import Sizing
from tunesmith.lookup.plan import Plan
from tunesmith.rules.registry import registered
from tunesmith.space.ranges import SizeRange, Span, range_keys
from tunesmith.workers.errors import TrialError

aten = torch.ops.aten


def rows(length, grad=False):
    x = torch.randn(length, 4, 4, requires_grad=grad)
    torch._dynamo.maybe_mark_dynamic(x, 0)
    return x


def square(a):
    return a @ a.mT


def publish_range(db, captured, plan, low, high, place=0, seen=None):
    won = SizeRange((low,), (high,))
    span = Span(tuple(captured.graph.sizes), seen or won, won)
    key = range_keys(captured.key)[place]
    publish(db, replace(captured, key=key), span.stored_with(plan.to_json()))


def test_the_key_is_that_of_the_formulas_and_not_of_the_first_sizes():
    first, other = (capture(square, rows(length)) for length in (6, 50))
    assert first.key == other.key
    assert first.key != capture(square, torch.randn(6, 4, 4)).key
    assert first.graph.at([50]).key == other.graph.key


def test_a_training_graph_is_replayed_at_sizes_that_it_was_not_compiled_for():
    def model(x, w):
        flat = x.flatten(0, 1)[1:] @ w
        return F.pad(flat, (0, 0, 1, 0)).view(x.shape[0], -1).mean(0) / x.shape[0] ** 0.5

    captured = capture(model, rows(6, grad=True), torch.randn(4, 3, requires_grad=True))
    assert not any(captured.graph.nodes[index].opaque for index in captured.graph.live)
    problem = whole_problem(captured)
    problem = replace(problem, graph=problem.graph.at([37]), sizing=Sizing((6,)))
    x, w, tangent = problem.inputs(0)
    assert x.shape == (37, 4, 4)
    results = problem.baseline.load(b"").timed([x, w, tangent])
    expected = model(x, w)
    torch.testing.assert_close(results, [expected, *torch.autograd.grad(expected, [x, w], tangent)])


def test_a_plan_applies_where_it_won_and_is_valid_and_recompiles_no_more_than_stock(db):
    # A wrong rule, so that the results show whose code ran.
    @tunesmith.rule(aten.bmm, when=lambda a, b: a.shape[0] % 2 == 0)
    def marked(a, b):
        return (a[..., None] * b[:, None]).sum(2) + 1

    def offsets_and_compiles():
        torch._dynamo.reset()
        counters.clear()
        compiled, offsets = torch.compile(square), {}
        for length in (5, 8, 20, 21, 40, 42, 5000):
            a = rows(length, grad=True)
            result = compiled(a)
            offsets[length] = round(float((result - square(a)).detach().mean()))
            (ours,), (eager,) = (torch.autograd.grad(y.sum(), a) for y in (result, square(a)))
            assert float((ours - eager).mean()) == pytest.approx(2 * offsets[length], abs=1e-4)
        return [n for n, offset in offsets.items() if offset], counters["stats"]["unique_graphs"]

    captured = capture(square, rows(20, grad=True))
    _, stock_compiles = offsets_and_compiles()
    publish_range(db, captured, plan_with(captured, "marked"), 8, 40)
    tunesmith.enable(db)
    assert offsets_and_compiles() == ([8, 20, 40], stock_compiles)
    assert offsets_and_compiles() == ([8, 20, 40], stock_compiles)  # now from torch's caches
    assert counters["aot_autograd"]["autograd_cache_hit"] == 2 * stock_compiles


def test_a_rule_that_fixes_a_size_is_not_a_candidate_for_a_range():
    @tunesmith.rule(aten.bmm)
    def one_by_one(a, b):
        return torch.stack([a[at] @ b[at] for at in range(a.shape[0])])

    captured = capture(square, rows(3))
    sizing = Sizing((3,), {(length,): 1 for length in range(2, 12)})
    problem = replace(whole_problem(captured), sizing=sizing)
    with pytest.raises(TrialError, match="valid for 10% of the work"):
        problem.candidate(plan_with(captured, "one_by_one"), registered()).load(b"")
    problem.candidate(Plan(), {}).load(b"")


def test_a_rule_can_store_a_tensor_of_dynamic_size():
    @tunesmith.rule(aten.bmm)
    def relaid(a, b):
        return torch.bmm(stored(a, [1, 0, 2]), b)

    captured = capture(square, rows(6))
    problem = whole_problem(captured)
    problem = replace(problem, graph=problem.graph.at([37]), sizing=Sizing((6,)))
    (a,) = problem.inputs(0)
    program = problem.candidate(plan_with(captured, "relaid"), registered()).load(b"").timed
    torch.testing.assert_close(program([a]), [square(a)])


def test_a_float_that_varies_and_an_integer_that_became_constant(db):
    @tunesmith.rule(aten.bmm)
    def marked(a, b):
        return (a[..., None] * b[:, None]).sum(2) + 1

    def model(a, shift, times):
        return sum(square(a) for _ in range(times)) / times + shift

    captured = capture(model, rows(20), 0.5, 3, dynamic=True)
    assert not any(captured.graph.nodes[index].opaque for index in captured.graph.live)
    publish_range(db, captured, plan_with(captured, "marked"), 8, 40)
    tunesmith.enable(db)
    compiled = torch.compile(model, dynamic=True)
    for length, shift, times, offset in [(9, 0.25, 3, 1), (30, 7.0, 3, 1), (30, 7.0, 2, 0)]:
        a = rows(length)
        torch.testing.assert_close(compiled(a, shift, times), model(a, shift, times) + offset)


def test_unbacked_sizes_are_left_to_stock():
    a = torch.randn(9, 4)
    torch._dynamo.decorators.mark_unbacked(a, 0)
    assert "unbacked" in capture(lambda a: a.sum(0), a).skipped


def test_inputs_that_share_memory_are_left_to_stock():
    whole = torch.randn(9, 4)
    captured = capture(lambda a, b: a.add_(1) @ b.T, whole[:6], whole[3:], dynamic=True)
    assert "share memory" in captured.skipped
