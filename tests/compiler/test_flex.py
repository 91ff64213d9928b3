"""Flex attention as a site. The GPU's part is generated for a fake H100, and never run."""

import re
from unittest import mock

import pytest
import torch
from torch._inductor import compile_fx
from torch.nn.attention.flex_attention import flex_attention

from tests.compiler.fake_h100 import compiled_for_sm_90, generate
from tests.flex_calls import (
    allowing_gradients,
    causal_blocks,
    flex_sites,
    on_cuda,
    operands,
    traced,
)
from tunesmith.codegen.flex import hook_for
from tunesmith.compiler.caches import bypassing_caches
from tunesmith.compiler.replay import compile_graph
from tunesmith.graph.regions import neighbourhood
from tunesmith.graph.site import Site
from tunesmith.lookup.plan import Plan
from tunesmith.space.variant import Variant

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")


def launch_in(code):
    constants = re.findall(r"(BLOCK_[MN]\d?|SPLIT_KV) : tl.constexpr = (\d+)", code)
    (launch,) = re.findall(r"heuristics.template\(\s+num_stages=(\d+),\s+num_warps=(\d+)", code)
    named = [*constants, *zip(("num_stages", "num_warps"), launch, strict=True)]
    return {name: int(value) for name, value in named}


def launch(name, **options):
    return Variant.of(name, {"num_stages": 2, "num_warps": 8, "USE_TMA": False, **options})


BACKWARD = launch("flex_backward", BLOCK_M1=16, BLOCK_N1=32, BLOCK_M2=32, BLOCK_N2=16)
FORWARD = launch("flex_forward", BLOCK_M=32, BLOCK_N=16)
DECODING = launch("flex_decoding", BLOCK_M=16, BLOCK_N=16, SPLIT_KV=2)


@pytest.fixture(scope="module")
def training():
    bias, blocks = torch.randn(4, 32, requires_grad=True), causal_blocks(32, 32, 32)

    def model(q, k, v):
        def score_mod(score, batch, head, query, key):
            return torch.nn.functional.silu(score) + bias[head, key]

        return flex_attention(q, k, v, score_mod, blocks, enable_gqa=True).sin()

    inputs = operands(heads=4, dtype=torch.float16, grad=True)
    return model, inputs, traced(model, *inputs)[0]


@pytest.mark.parametrize("variant", [FORWARD, DECODING, BACKWARD], ids=lambda each: each.name)
def test_a_launch_reaches_its_kernel_and_max_autotune_times_nothing(training, variant):
    graph = on_cuda(training[2])
    (tunable,) = [each for each in flex_sites(graph) if variant in each.space]
    region = neighbourhood(graph, tunable.nodes[0]).graph
    rewrites = Plan({tunable.site.key: variant}).rewrites({})
    code = generate(region, rewrites, {"max_autotune": True})  # with no GPU, timing would raise
    assert {**launch_in(code), "USE_TMA": False} == variant.params
    if variant == FORWARD:
        assert launch_in(compiled_for_sm_90(region, rewrites)[0]) == launch_in(code)


def test_the_users_training_step_and_its_replay_get_the_same_launches(training):
    class Partitioned(BaseException):
        pass

    def stop(*args, **kwargs):
        raise Partitioned(partition(*args, **kwargs))

    def halves(compile_it):
        stopping = mock.patch.object(compile_fx, "min_cut_rematerialization_partition", stop)
        # A CPU has none of these kernels, and so no space that holds these launches.
        anywhere = mock.patch("tunesmith.codegen.flex._templates", lambda _: [choices.values()])
        with stopping, anywhere, bypassing_caches(), pytest.raises(Partitioned) as stopped:
            compile_it()
        return [
            [(str(node.target), [a for a in node.args if isinstance(a, dict)]) for node in calls]
            for half in stopped.value.args[0]
            if (calls := [node for node in half.graph.nodes if node.op == "call_function"])
        ]

    def users():
        with allowing_gradients(), hook_for(choices)():
            torch.compile(model)(*inputs)

    partition = compile_fx.min_cut_rematerialization_partition
    model, inputs, graph = training
    keys = [Site.of_node(graph, i).key for i, node in enumerate(graph.nodes) if "flex" in node.op]
    choices = dict(zip(keys, [FORWARD, BACKWARD], strict=True))
    theirs = halves(users)
    assert halves(lambda: compile_graph(graph, {}, Plan(choices).rewrites({}))) == theirs
    for half, variant in zip(theirs, choices.values(), strict=True):
        (options,) = [dicts[0] for name, dicts in half if name.startswith("flex_attention")]
        assert options.items() >= variant.params.items()
