"""Our own kernels, generated for a fake H100 and compiled for sm_90."""

import re
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import conv2d, layer_norm, linear, silu

from tests.compiler.fake_h100 import generate, move_to_cuda
from tests.own_kernel_plans import own_plan
from tests.support import capture
from tunesmith.compiler import kernels
from tunesmith.graph.ir import INPUT, Graph, Node, Ref
from tunesmith.graph.spec import TensorSpec
from tunesmith.rules.registry import registered

pytest.importorskip("triton")


def halves(*size):
    return torch.zeros(*size, dtype=torch.bfloat16)


def generated(graph, **settings):
    """The launches in order, and the source of each of our kernels."""
    texts = []
    rewrites = own_plan(graph, **settings).rewrites(registered())
    code = generate(graph, replace(rewrites, edit_kernel=lambda text: texts.append(text) or text))
    found = re.findall(r"triton_(\w{3})_\w+\.run\(|extern_kernels\.(\w+)\(", code)
    return [*map("".join, found)], [text for text in texts if "heuristics.template(" in text]


def one_call(op, shapes, *settings):
    """A graph of one operator on tensors of any size. The last shape is the result's."""
    specs = [
        TensorSpec(torch.bfloat16, "cuda", size, torch.empty(size, device="meta").stride())
        for size in shapes
    ]
    call = Node(op, specs[2], [Ref(0), Ref(1), *settings])
    return Graph((Node(INPUT, specs[0]), Node(INPUT, specs[1]), call), (2,))


def test_a_plan_for_one_sibling_merges_its_group_and_partial_sums_cost_no_launch():
    def layer(x, gate, up, down):
        hidden = silu(linear(x, gate)) * linear(x, up)
        return layer_norm(x + linear(hidden, down), [256])

    weights = halves(512, 256), halves(512, 256), halves(256, 512)
    graph = move_to_cuda(capture(layer, halves(1, 16, 256), *weights).graph)
    launches, (merged, single) = generated(graph)
    assert launches == ["tem", "poi", "tem", "per"]
    assert "arg_W1" in merged and "arg_W1" not in single
    assert "mask=" not in merged and "int64" not in merged
    kernels.precompile(merged)


def test_stock_siblings_join_unless_their_weights_come_later():
    def model(x, q, k):
        first = linear(x, q)
        return first, linear(x, k), linear(x, k * first.sum())

    graph = move_to_cuda(capture(model, halves(4, 256), halves(300, 256), halves(256, 256)).graph)
    launches, (merged,) = generated(graph, only="300")
    assert launches.count("mm") == 1
    assert "arg_W1" in merged and "arg_W2" not in merged
    assert "own_column <" in merged and "row < 4" in merged and "across <" not in merged


def test_attention_reads_unsplit_results_where_they_lie():
    def model(x, *weights):
        heads = (linear(x, w).unflatten(-1, (-1, 64)).transpose(1, 2) for w in weights)
        return torch.nn.functional.scaled_dot_product_attention(*heads)

    weights = (halves(1024, 64) for _ in range(3))
    launches, _ = generated(move_to_cuda(capture(model, halves(1, 16, 64), *weights).graph))
    assert launches == ["tem"]


def test_a_channels_last_convolution_copies_only_its_weights():
    def block(x, weight, bias):
        return silu(conv2d(x, weight, bias, padding=3, groups=32))

    x = halves(2, 16, 16, 32).permute(0, 3, 1, 2)
    graph = move_to_cuda(capture(block, x, halves(32, 1, 7, 7), halves(32)).graph)
    launches, (text,) = generated(graph)
    assert launches == ["poi", "tem"]
    assert text.count("tl.load(x_row") == 14  # for 8 results of 7 taps
    assert len(re.findall(r"left \+ \d+ [<>]", text)) == 6  # only the halo can leave the row
    kernels.precompile(text)


@pytest.mark.parametrize("length", [2**15, 2**15 + 128])
def test_indices_are_64_bit_only_past_2_to_the_31_elements(length):
    product = one_call("aten.mm.default", [(16, length), (length, 2**16), (16, 2**16)])
    images = (length, 64, 32, 32)
    geometry = None, [1, 1], [0, 0], [1, 1], False, [0, 0], 64
    convolution = one_call("aten.convolution.default", [images, (64, 1, 1, 1), images], *geometry)
    for graph in (product, convolution):
        _, (text,) = generated(graph)
        assert f"tl.program_id(0).to(tl.int{32 if length == 2**15 else 64})" in text
