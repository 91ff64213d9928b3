"""The code that rules for rows, norms and scatters compile to. Their values are the contract's."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from tests.compiler.fake_h100 import compiled_for_sm_90, move_to_cuda
from tests.support import capture
from tunesmith.lookup.plan import Plan
from tunesmith.rules import batch_norm, reduction, scan, softmax
from tunesmith.rules.alternatives import tunable_sites
from tunesmith.rules.registry import registered

pytest.importorskip("triton")
aten = torch.ops.aten


def half(*size):
    return torch.zeros(size, dtype=torch.bfloat16)


def image():
    return half(2, 96, 32, 32).contiguous(memory_format=torch.channels_last)


def kernels(function, inputs, rule, params):
    """The bodies of the kernels that an H100 gets, and the code that launches them."""
    graph = move_to_cuda(capture(function, *inputs).graph)
    choices = {
        tunable.site.key: variant
        for tunable in tunable_sites(graph, registered())
        for variant in tunable.space
        if variant.name == rule and params.items() <= variant.params.items()
    }
    assert choices
    code, texts = compiled_for_sm_90(graph, Plan(choices).rewrites(registered()))
    return [text.rpartition("@triton.jit")[2] for text in texts], code


def group_norm_backward(grad, x, mean, rstd, weight):
    return aten.native_group_norm_backward(grad, x, mean, rstd, weight, 2, 96, 1024, 8, [True] * 3)


DIRECT = [
    (
        "two_stage_softmax",
        {"block": 1024, "realign": False},
        lambda x: x.softmax(1),
        [(4, 9001)],
        3,
    ),
    ("two_stage_logsumexp", {"realign": True}, lambda x: x.logsumexp(1), [(16, 50257)], 2),
    ("two_stage_sum", {"block": 64}, lambda x: x.sum(0), [(16381, 96)], 2),
    ("blocked_var_mean", {"block": 1024}, lambda x: torch.var_mean(x, (0, 2)), [(61, 6, 4096)], 2),
    ("blocked_cumsum", {"block": 64}, lambda x: x.cumsum(0), [(4099, 96)], 3),
    ("repeated_maximum", {}, lambda x: x.topk(4), [(512, 60)], 2),
    ("repeated_maximum", {}, lambda x: x.float().topk(4), [(512, 60)], 2),
    (
        "blocked_group_norm",
        {"block": 64, "method": "two_pass"},
        lambda x, weight: F.silu(F.group_norm(x, 8, weight, weight)),
        [image, (96,)],
        4,
    ),
    (
        "blocked_group_norm_backward",
        {"block": 64},
        group_norm_backward,
        [image, image, (2, 8), (2, 8), (96,)],
        9,  # two over the data; the rest, over channels, fuse differently by version
    ),
    (
        "scale_and_shift",
        {"store": True},
        lambda x, each: F.batch_norm(x, each, each, each, each).relu(),
        [image, (96,)],
        2,
    ),
]


@pytest.mark.parametrize(
    ("rule", "params", "function", "inputs", "most_kernels"), DIRECT, ids=[c[0] for c in DIRECT]
)
def test_loads_are_direct_and_kernels_few(rule, params, function, inputs, most_kernels):
    inputs = [each() if callable(each) else half(*each) for each in inputs]
    bodies, code = kernels(function, inputs, rule, params)
    assert 1 <= len(bodies) <= most_kernels
    assert not re.search(r"buf\d+ = torch\.ops", code)
    for body in bodies:
        assert "device_assert" not in body
        assert not re.search(r"tl\.load\(\w+ \+ \([^,]*tmp", body)


def test_compact_accumulation_makes_no_float32_table():
    def gradient(grad, tokens):
        return aten.embedding_dense_backward(grad, tokens, 5000, -1, False)

    inputs = [half(512, 64), torch.zeros(512, dtype=torch.int64)]
    _, code = kernels(gradient, inputs, "embedding_row_sums", {"method": "compact"})
    assert "empty_strided_cuda((512, 64), (64, 1), torch.float32)" in code
    assert "empty_strided_cuda((5000, 64), (64, 1), torch.float32)" not in code


def test_deterministic_mode_is_offered_no_atomic_adds():
    rule = registered()["aten.index_add.default", "index_add_row_sums"]
    arguments = (half(2, 8), 0, torch.zeros(2000, dtype=torch.int64), half(2000, 8))

    def methods():
        return {variant.params["method"] for variant in rule.branch(arguments, {})}

    assert methods() == {"direct", "masked", "8_copies", "64_copies"}
    torch.use_deterministic_algorithms(True)
    try:
        assert methods() == {"masked"}
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: softmax.two_stage_softmax(x, 1, False, block=1024, realign=False),
        lambda x: reduction.two_stage_sum(x, [1], block=1024),
        lambda x: reduction.blocked_var(x, [1], block=1024, method="two_pass"),
        lambda x: scan.blocked_cumsum(x, 1, block=1024),
        lambda x: batch_norm.blocked_batch_norm(
            x[None], None, None, True, 0.1, 1e-5, block=1024, method="two_pass", reads="as_given"
        ),
    ],
    ids=["softmax", "sum", "var", "cumsum", "batch_norm"],
)
def test_a_dynamic_length_is_not_tied_to_its_blocks(function):
    shapes = ShapeEnv()
    symbol = shapes.create_symbol(9000, ConstantSource("length"), DimDynamic.DYNAMIC)
    with FakeTensorMode(shape_env=shapes), enable_python_dispatcher():
        function(torch.empty(4, shapes.create_symintnode(symbol, hint=9000)))
    for length in (2000, 8192, 9001, 100_003):
        assert [g.expr for g in shapes.guards if not g.expr.subs(symbol, length)] == []
