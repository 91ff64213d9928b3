"""Each tile is taken exactly once, by the layouts and by the code that is generated from them."""

import itertools
import math
import random

import numpy as np
import pytest

from tunesmith.templates import depthwise, skinny_product


def starts(order, axes, chance):
    """For each worker and turn, what the kernel's own expressions give along each axis."""
    worker, turn = np.indices((order.programs * order.lanes, order.loop.extent)).reshape(2, -1)
    columns = []
    for axis in axes:
        values = eval(order.code(axis), {"worker": worker, "turn": turn}) + 0 * worker
        for at in chance.choices(range(len(worker)), k=8):
            assert values[at] == order.layout(axis)(int(worker[at]), int(turn[at]))
        span = order.span(axis)
        assert span.low <= values.min() and values.max() <= span.high
        columns.append(values.tolist())
    return list(zip(*columns, strict=True))


@pytest.mark.parametrize("seed", range(30))
def test_a_split_product_takes_each_tile_once(seed):
    chance = random.Random(seed)
    rows, depth, width = (chance.randint(1, most) for most in (64, 5000, 3000))
    blocking = skinny_product.Blocking(
        columns=chance.choice([32, 64, 128]),
        depth=chance.choice([32, 128, 512]),
        stages=3,
        programs=chance.choice([64, 256, 1024]),
        parts_first=chance.randint(0, 1),
    )
    order = skinny_product.tile_order(rows, 16, depth, width, blocking, {})
    taken = starts(order, ("row", "column", "depth", "part"), chance)
    tiles = range(0, rows, 16), range(0, width, blocking.columns), range(0, depth, blocking.depth)
    assert sorted(tile[:3] for tile in taken if tile[2] < depth) == [*itertools.product(*tiles)]
    assert bool(order.checks("k", order.span("depth", blocking.depth), depth)) == any(
        tile[2] + blocking.depth > depth for tile in taken
    )
    # Each partial sum is written by one program, whose turns all add to it.
    parts, turns = skinny_product.split_depth(depth, width, blocking)
    written = [(row, column, part) for row, column, _, part in taken]
    assert written == [tile for tile in written[::turns] for _ in range(turns)]
    assert sorted(written[::turns]) == [*itertools.product(*tiles[:2], range(parts))]


@pytest.mark.parametrize("seed", range(30))
def test_a_depthwise_convolution_takes_each_strip_once(seed):
    chance = random.Random(seed)
    images, height, width = (chance.randint(1, most) for most in (3, 9, 30))
    channels = chance.choice([3, 24, 96, 128, 192])
    blocking = depthwise.Blocking(*map(chance.choice, [(4, 8, 16), (2, 8), (32, 64), (2, 4)]))
    order = depthwise.tile_order((images, height, width, channels), blocking, {})
    taken = starts(order, ("image", "row", "first", "channel"), chance)
    strips = range(0, width, depthwise.strip_width(width, blocking.strip))
    tiles = range(images), range(height), strips, range(channels)
    assert sorted(tile for tile in taken if tile[0] < images) == [*itertools.product(*tiles)]
    has_spare_lanes = len(taken) > math.prod(map(len, tiles))
    assert bool(order.checks("image", order.span("image"), images)) == has_spare_lanes
