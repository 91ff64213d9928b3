"""Flex attention as stored data: its reference, its keys and its space."""

import json

import pytest
import torch
from torch.nn.attention.flex_attention import AuxRequest, BlockMask, flex_attention

import tunesmith
from tests.compiler.fake_h100 import generate
from tests.flex_calls import (
    allowing_gradients,
    causal_blocks,
    flex_sites,
    on_cuda,
    operands,
    traced,
)
from tests.support import capture, generated_code, plan_with, publish, whole_problem
from tunesmith.graph.reference import reference
from tunesmith.graph.regions import neighbourhood
from tunesmith.lookup.plan import InvalidPlanError, Plan
from tunesmith.space.variant import Variant
from tunesmith.workers.bench import Bench

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")


def exact_results(graph, values):
    return reference(graph, [values[index] for index in graph.inputs], "cpu", exact=True).outputs


def sites_of(*, queries=256, grad=False, **arguments):
    inputs = operands(queries, 256, dtype=torch.float16, grad=grad)
    graph, _ = traced(lambda *qkv: flex_attention(*qkv, **arguments), *inputs)
    return flex_sites(on_cuda(graph))


def test_the_reference_has_torchs_outputs_and_gradients(monkeypatch):
    monkeypatch.setattr("tunesmith.graph.dense_attention._MOST_SCORES", 10 * 32)
    blocks = causal_blocks(48, 32, 16)  # its first 16 queries see nothing

    def model(q, k, v, bias):
        def score_mod(score, batch, head, query, key):
            return torch.tanh(score) * torch.tensor(2.0) + bias[head, key]

        wanted = AuxRequest(lse=True)
        output, aux = flex_attention(q, k, v, score_mod, blocks, enable_gqa=True, return_aux=wanted)
        return output, aux.lse[..., 16:] * 2

    inputs = [*operands(48, 32, heads=4, grad=True), torch.randn(4, 32, requires_grad=True)]
    graph, values = traced(model, *inputs)
    tangents = {i: torch.randn(graph.spec(i).size) for i in graph.inputs if i not in values}
    with allowing_gradients():
        outputs = model(*inputs)
    expected = [*outputs, *torch.autograd.grad(outputs, inputs, list(tangents.values()))]
    results = exact_results(graph, values | tangents)
    assert {result.dtype for result in results} == {torch.float64}
    torch.testing.assert_close(results, expected, check_dtype=False, atol=1e-5, rtol=1e-5)
    assert "aten.tanh.default" in json.dumps(graph.to_json())


def test_the_reference_attends_only_to_the_blocks_that_are_listed():
    counts, columns = torch.tensor([[[1, 1]]]), torch.tensor([[[[1, 0], [0, 1]]]])
    blocks = BlockMask.from_kv_blocks(counts.int(), columns.int(), BLOCK_SIZE=16)
    inputs = operands()
    graph, values = traced(lambda *qkv: flex_attention(*qkv, block_mask=blocks), *inputs)
    half = torch.arange(32) // 16
    expected = torch.nn.functional.scaled_dot_product_attention(*inputs, half[:, None] != half)
    torch.testing.assert_close(exact_results(graph, values)[0].float(), expected)


def test_a_changed_score_is_another_site_and_is_never_given_to_the_library():
    def scaling(factor):
        return lambda score, *_: score * factor

    sites = [sites_of(score_mod=mod)[0] for mod in (None, scaling(2), scaling(3))]
    assert len({each.site.key for each in sites}) == 3
    in_library = [any(v.name == "library_attention" for v in each.space) for each in sites]
    assert in_library == [True, False, False]


def test_tiles_divide_the_masks_blocks_and_leave_the_users_options_alone():
    options = {"fwd_BLOCK_M": 32, "num_warps": 4}
    sites = sites_of(grad=True, block_mask=causal_blocks(256, 256, 64), kernel_options=options)
    forward, backward = ([variant.params for variant in each.space] for each in sites)
    assert {tuple(params) for params in forward} == {("BLOCK_N", "USE_TMA", "num_stages")}
    assert {params["BLOCK_N"] for params in forward} == {16, 32, 64}
    assert {params["BLOCK_M1"] for params in backward} == {16, 32, 64}
    assert not any("num_warps" in p or p["BLOCK_M1"] > p["BLOCK_N1"] for p in backward)


def test_the_decoding_kernel_is_offered_for_few_queries_unless_the_user_chose_the_other():
    def kernels(**options):
        (tunable,) = sites_of(queries=1, kernel_options=options)
        return {variant.name for variant in tunable.space}

    assert kernels() == {"flex_decoding", "flex_forward", "library_attention"}
    assert kernels(BACKEND="TRITON") == {"flex_forward"}


@pytest.mark.parametrize(
    "variant",
    [
        Variant("flex_forward"),
        Variant.of("flex_forward", {"BLOCK_M": 48}),
        Variant.of("flex_forward", {"SM_SCALE": 1}),
        Variant.of("flex_forward", {"BLOCK_M": "__import__('os')"}),
        Variant.of("library_attention", {"by": "decomposed"}),
    ],
    ids=str,
)
def test_a_choice_outside_every_space_is_refused(variant):
    with pytest.raises(InvalidPlanError):
        Plan({"flex_attention/0": variant}).rewrites({})


def test_a_choice_that_is_wrong_for_its_site_gives_stock(monkeypatch):
    monkeypatch.setattr("tunesmith.codegen.flex.warn_once", (warnings := []).append)
    inputs = operands(128, 128, dtype=torch.float16)
    graph = on_cuda(traced(lambda *qkv: flex_attention(*qkv, lambda s, *_: -s), *inputs)[0])
    (tunable,) = flex_sites(graph)
    plan = Plan({tunable.site.key: Variant.of("library_attention", {"by": "flash"})})
    code = generate(neighbourhood(graph, tunable.nodes[0]).graph, plan.rewrites({}))
    assert "_scaled_dot_product" not in code
    assert "is not legal there" in warnings[0]


def test_a_mod_that_a_worker_cannot_rebuild_says_why():
    graph, _ = traced(
        lambda *qkv: flex_attention(*qkv, lambda s, *_: s + torch.rand_like(s)), *operands()
    )
    assert "calls aten.rand_like" in next(n.opaque for n in graph.nodes if "flex" in n.op)


def test_plain_attention_goes_to_the_library_in_a_trial_and_in_a_lookup(db):
    def model(q, k, v):
        return flex_attention(q, k, v, scale=0.3, enable_gqa=True)

    inputs = operands(heads=4)
    captured = capture(model, *inputs)
    problem, plan = whole_problem(captured), plan_with(captured, "library_attention")
    candidate = problem.candidate(plan, {})
    bench = Bench(problem, b"")
    bench.load([(candidate, b"")])
    assert bench.baseline().fault is None
    assert bench.screen(candidate.key).status == "ok"
    publish(db, captured, plan)
    tunesmith.enable(db=db)
    result, code = generated_code(model, *inputs)
    assert "_scaled_dot_product_flash_attention_for_cpu" in code
    torch.testing.assert_close(result, model(*inputs))
