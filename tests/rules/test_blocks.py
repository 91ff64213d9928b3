"""Factorising lengths and cutting tensors into blocks."""

import itertools

import pytest
import torch
from torch._dynamo.source import ConstantSource
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from tunesmith.compiler.layouts import factorise, memory_order, runs
from tunesmith.rules.blocks import blocked_dims, cut, total


@pytest.mark.parametrize("wanted", [1, 16, 64, 1024])
def test_blocks_cover_a_length_with_less_than_one_to_spare(wanted):
    for length in [*range(1, 300), 4096, 4099, 50257, 152064]:
        count, size = factorise(length, wanted)
        assert (count - 1) * size < length <= count * size
        assert wanted / 2 < size < wanted * 2


@pytest.mark.parametrize(
    ("length", "within", "expected"),
    [
        (131072, (), (128, 1024)),
        (152064, (), (144, 1056)),  # exact, near by
        (4099, (), (5, 1024)),  # a prime
        (16 * 1009, (), (16, 1024)),  # 16 by 1009 would lose the row's alignment
        (64 * 784, (64, 784), (64, 784)),  # not 49 by 1024, which straddles the runs
    ],
)
def test_an_exact_factorisation_is_taken_where_it_reads_well(length, within, expected):
    assert factorise(length, 1024, within) == expected


def test_a_symbolic_length_is_padded_without_a_guard():
    shapes = ShapeEnv()
    symbol = shapes.create_symbol(4096, ConstantSource("length"), DimDynamic.DYNAMIC)
    length = shapes.create_symintnode(symbol, hint=4096)
    count, size = factorise(length, 1024)
    assert size == 1024
    assert not shapes.guards
    assert [count.node.expr.subs(length.node.expr, n) for n in (5, 4096, 4097)] == [2, 4, 5]


def test_dimensions_merge_in_memory_order():
    image = torch.empty(2, 6, 5, 7).contiguous(memory_format=torch.channels_last)
    assert memory_order(image) == [0, 2, 3, 1]
    assert runs(image, (1, 2, 3)) == (210,)
    assert runs(image, (0, 2, 3)) == (70,)
    assert runs(image.contiguous(), (0, 2, 3)) == (2, 35)
    blocks, _ = cut(image, blocked_dims(image, (1, 2, 3)), 30, 0)
    assert blocks.values.data_ptr() == image.data_ptr()


def test_a_groups_channels_are_left_for_the_second_stage():
    grouped = torch.empty(2, 100, 4, 3).permute(0, 2, 3, 1)
    assert blocked_dims(grouped, (2, 3)) == [3]
    assert blocked_dims(grouped.contiguous(), (2, 3)) == [2, 3]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("dims", [(0,), (1,), (2,), (0, 1), (0, 2), (1, 2), (0, 1, 2)])
def test_blocks_hold_each_element_once(order, dims):
    x = torch.arange(1, 3 * 263 * 20 + 1).view(3, 263, 20).permute(order)
    for block in (2, 7, 64, 1024):
        blocks, _ = cut(x, blocked_dims(x, dims), block, 0)
        held = blocks.values[blocks.values > 0]
        assert torch.equal(held.sort().values, x.flatten().sort().values)
        assert torch.equal(total(x, dims, block), x.sum(dims, keepdim=True))
