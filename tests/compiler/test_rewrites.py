"""Plans applied through enable() and torch.compile."""

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.utils import counters

import tunesmith
from tests.support import capture, generated_code, plan_with, publish, whole_problem
from tunesmith.lookup.plan import Plan
from tunesmith.rules.alternatives import tunable_sites
from tunesmith.rules.registry import registered

aten = torch.ops.aten
LIBRARY_BMM = "extern_kernels.bmm("


def test_a_decision_reaches_its_own_sites_forward_and_backward(db):
    def model(a, b, c):
        return (a @ b).sin() @ c

    inputs = [torch.randn(8, 2, 3, requires_grad=True), torch.randn(8, 3, 4), torch.randn(8, 4, 5)]
    stock, stock_code = generated_code(model, *inputs, backward=True)
    # The first product, and the one in its backward.
    publish(
        db, capture(model, *inputs), plan_with(capture(model, *inputs), "multiply_and_sum", ",3")
    )
    tunesmith.enable(db)
    tuned, tuned_code = generated_code(model, *inputs, backward=True)
    assert (stock_code.count(LIBRARY_BMM), tuned_code.count(LIBRARY_BMM)) == (4, 2)
    torch.testing.assert_close(tuned, stock)


def test_the_aten_kernel_replaces_one_site_and_leaves_stock_alone(db):
    def model(a, b):
        return a.softmax(-1), b.softmax(-1), a.argmax(-1)

    inputs = torch.randn(4, 8), torch.randn(4, 9)
    captured = capture(model, *inputs)
    publish(db, captured, plan_with(captured, "aten", "[4,8]"))
    tunesmith.enable(db)
    tuned, code = generated_code(model, *inputs)
    assert code.count("= torch.ops.aten._softmax.default(") == 1
    assert code.count("= torch.ops.aten.argmax.default(") == 1
    torch.testing.assert_close(tuned, model(*inputs))
    tunesmith.disable()
    assert "= torch.ops.aten._softmax" not in generated_code(model, inputs[1], inputs[0])[1]


def test_a_rule_may_emit_its_own_operator_and_return_other_strides(db):
    @tunesmith.rule(aten.bmm)
    def transposed(a, b):
        return (torch.bmm(b.mT, a.mT).mT + torch.bmm(a, b)) / 2

    def model(a):
        return (a @ a).view(-1)

    a = torch.randn(8, 4, 4)
    captured = capture(model, a)
    publish(db, captured, plan_with(captured, "transposed"))
    tunesmith.enable(db)
    tuned, code = generated_code(model, a)
    assert code.count(LIBRARY_BMM) == 2
    torch.testing.assert_close(tuned, model(a))


@pytest.mark.parametrize("arguments", [{}, {"options": {"epilogue_fusion": False}}])
def test_caches_hit_follow_the_plan_and_never_serve_it_to_stock(db, arguments):
    # A wrong rule, so that the results show whose code ran.
    @tunesmith.rule(aten.bmm, params={"offset": (1, 2)})
    def marked(a, b, offset):
        return (a[..., None] * b[:, None]).sum(2) + offset

    def model(a):
        return a @ a.mT

    a = torch.randn(8, 4, 3, requires_grad=True)

    def offset_and_cache_hit():
        torch._dynamo.reset()
        counters.clear()
        result = torch.compile(model, **arguments)(a)
        result.sum().backward()
        assert not counters["inductor"]["fxgraph_cache_bypass"]
        offset = round(float((result - model(a)).detach().mean()))
        return offset, counters["aot_autograd"]["autograd_cache_hit"] == 1

    captured = capture(model, a, **arguments)
    stored = plan_with(captured, "marked", "f32[8,4,3] f32[8,3,4]").to_json()
    tunesmith.enable(db)
    for offset in (1, 2):
        publish(
            db, captured, {site: {**v, "params": {"offset": offset}} for site, v in stored.items()}
        )
        assert offset_and_cache_hit() == (offset, False)
        assert offset_and_cache_hit() == (offset, True)
    tunesmith.disable()
    assert offset_and_cache_hit()[0] == 0
    assert offset_and_cache_hit() == (0, True)


def test_enable_and_disable_reach_functions_that_were_compiled_before(db):
    @tunesmith.rule(aten.mm)
    def marked(a, b):
        return a * 0 + 7

    a = torch.eye(4)
    compiled = torch.compile(lambda a: a @ a)
    captured = capture(compiled, a)
    publish(db, captured, plan_with(captured, "marked"))
    assert compiled(a)[0, 0] == 1
    tunesmith.enable(db)
    assert compiled(a)[0, 0] == 7
    tunesmith.disable()
    assert compiled(a)[0, 0] == 1


def test_a_choice_within_a_rule_reaches_what_it_emits_and_nothing_else(db):
    @tunesmith.rule(aten.mm)
    def batched(a, b):
        return torch.bmm(a[None], b[None])[0]

    def model(a):
        return a @ a, torch.bmm(a[None].sin(), a[None].cos())

    a = torch.randn(20, 20)
    captured = capture(model, a)
    (site,) = [
        t for t in tunable_sites(captured.graph, registered()) if t.site.op.startswith("aten.mm")
    ]
    outer = next(variant for variant in site.space if variant.name == "batched")
    ((key, space),) = site.space.within(outer).items()
    nested = outer.with_inner(key, next(v for v in space if v.name == "multiply_and_sum"))
    assert nested in site.space
    assert outer.with_inner(key, outer) not in site.space
    publish(db, captured, Plan({site.site.key: nested}))
    tunesmith.enable(db)
    tuned, code = generated_code(model, a)
    assert (code.count(LIBRARY_BMM), code.count("extern_kernels.mm(")) == (1, 0)
    torch.testing.assert_close(tuned, model(a))


@pytest.mark.parametrize(("mode", "rank"), [("bilinear", 2), ("nearest", 2), ("linear", 1)])
def test_upsampling_is_a_site_forward_and_backward(db, mode, rank):
    def model(x):
        return F.interpolate(x, scale_factor=2, mode=mode).sin()

    x = torch.randn(2, 3, *[5] * rank, requires_grad=True)
    stock, stock_code = generated_code(model, x, backward=True)
    captured = capture(model, x)
    problem = whole_problem(captured)
    inputs = problem.inputs(0)
    replayed = problem.baseline.load(b"").timed(inputs)
    exact = problem.reference(inputs, exact=True).outputs
    torch.testing.assert_close(replayed, exact, check_dtype=False, atol=1e-5, rtol=1e-5)
    kernels = [
        f"= torch.ops.aten.upsample_{mode}{rank}d{end}.default(" for end in ("", "_backward")
    ]
    for only, counts in [(f"{rank}d f32", [1, 0]), ("_backward", [0, 1])]:
        publish(db, captured, plan_with(captured, "aten", only))
        tunesmith.enable(db)
        tuned, code = generated_code(model, x, backward=True)
        assert [code.count(kernel) for kernel in kernels] == counts
        torch.testing.assert_close(tuned, stock)
    tunesmith.disable()
    assert not any(
        kernel in stock_code + generated_code(model, x, backward=True)[1] for kernel in kernels
    )


@pytest.mark.parametrize("keeps_its_call", [True, False])
def test_a_cpp_kernel_ends_after_a_rule_only_if_that_replaced_a_library_call(db, keeps_its_call):
    @tunesmith.rule(aten.bmm)
    def ours(a, b):
        return torch.bmm(b.mT, a.mT).mT if keeps_its_call else (a[..., None] * b[:, None]).sum(2)

    def model(a):
        product = a @ a
        return product[1:].sin(), product.sum(0).cos()

    def kernels():
        return generated_code(model, a)[1].count("async_compile.cpp_pybinding(")

    a = torch.randn(8, 4, 4)
    captured = capture(model, a)
    publish(db, captured, plan_with(captured, "ours"))
    tunesmith.enable(db)
    assert kernels() == (1 if keeps_its_call else 2)
