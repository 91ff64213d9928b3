"""Regions and their floors, worked out from graphs that are never compiled."""

from collections import defaultdict
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch.fx.experimental.proxy_tensor import make_fx

from tunesmith.capture.convert import convert
from tunesmith.compiler.trace import Trace
from tunesmith.profile.partition import regions_of
from tunesmith.profile.roofline import demands_of
from tunesmith.profile.traffic import bytes_moved
from tunesmith.storage.ceilings import floor_of
from tunesmith.target import Target

aten = torch.ops.aten
X, ROWS = torch.randn(100, 10), torch.arange(3)


def graph_of(function, *inputs):
    def flat(*inputs):
        results = function(*inputs)
        return [t for t in results if t is not None] if isinstance(results, tuple) else [results]

    return convert(Trace(make_fx(flat, tracing_mode="fake")(*inputs), None, (), {}, ()))[0]


def flops(function, *inputs):
    return demands_of(graph_of(function, *inputs), Target.current("cpu"))["float32"]


@pytest.mark.parametrize(
    ("function", "inputs", "floats"),
    [
        (lambda x: x.sin().exp().sum(1), [X], 1000 + 100),
        (lambda x: x[:10].sin(), [X], 100 + 100),
        (lambda x: x.sin().split(5, 1)[0].exp(), [X], 500 + 500),
        (lambda x, row: x * row, [X, X[0].expand(100, 10)], 1000 + 10 + 1000),
        (lambda x, rows: F.embedding(rows, x), [X, ROWS], 30 + 2 * 3 + 30),
        (lambda x: (y := x.sin(), y.T, x.T), [X], 1000 + 1000),
        (torch.zeros_like, [X], 1000),
        (lambda g, x: aten.reflection_pad1d_backward(g, x, [1, 1]), [X, X[:, :8]], 1000 + 800),
    ],
    ids=["fused", "slice", "split", "broadcast", "gather", "aliases", "unread", "size only"],
)
def test_only_bytes_that_must_move_are_counted(function, inputs, floats):
    assert bytes_moved(graph_of(function, *inputs)) == 4 * floats


def test_flops_allow_for_groups_and_for_causal_masks():
    assert flops(torch.mm, X, X.T) == 2 * 100 * 10 * 100

    x, weight = torch.randn(1, 8, 20), torch.randn(8, 1, 3)
    forward = flops(lambda x, w: F.conv1d(x, w, padding=1, groups=8), x, weight)
    settings = [None, [1], [1], [1], False, [0], 8, [True, True, False]]
    backward = flops(lambda g, x, w: aten.convolution_backward(g, x, w, *settings), x, x, weight)
    assert (forward, backward) == (2 * 160 * 3, 2 * 2 * 160 * 3)

    def attention(causal):
        q = torch.randn(1, 2, 7, 8)
        return flops(lambda q: F.scaled_dot_product_attention(q, q, q, is_causal=causal), q)

    assert (attention(False), attention(True)) == (4 * 2 * 49 * 8, 4 * 2 * 28 * 8)


def test_a_convolution_that_may_use_tf32_is_held_to_that_rate():
    graph = graph_of(F.conv1d, torch.randn(1, 8, 20), torch.randn(8, 8, 3))
    target = replace(Target.current("cpu"), convolution_tf32=True)
    assert demands_of(graph, target).keys() == {"bandwidth", "tf32"}


def test_the_floor_is_the_slower_of_memory_and_arithmetic():
    ceilings = {"bandwidth": 10.0, "float32": 100.0}
    assert floor_of({"bandwidth": 20, "float32": 100}, ceilings) == (2.0, "memory")
    assert floor_of({"bandwidth": 20, "float32": 300}, ceilings) == (3.0, "compute")


def test_regions_share_no_work_and_equal_ones_merge():
    def model(x, w):
        for _ in range(2):
            x = F.gelu(x @ w) @ w
        return x.roll(1, 0).sin().flip(1)

    graph = graph_of(model, X, torch.randn(10, 10))
    regions = regions_of(graph, defaultdict(lambda: 1.0))
    assert {(r.site.label.split()[0], r.neighbours, r.occurrences) for r in regions} == {
        ("mm", (), 4),
        ("gelu", (), 2),
        ("roll", ("sin",), 1),
        ("flip", (), 1),
    }
    assert sum(region.uncompiled_seconds for region in regions) == 9
