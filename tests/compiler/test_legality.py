"""The legality filter against Triton's compiler. benchmarks/legality.py takes a larger sample."""

import pytest
import torch

from tunesmith.compiler.legality import H100, DotLoop, Tile, objection

pytest.importorskip("triton")
from benchmarks.legality import FAILS, TOO_LARGE, WORKS, outcome_of, source_of


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("tile", "expected"),
    [
        (Tile(64, 16, 8, 2, 4), FAILS),
        (Tile(64, 16, 256, 5, 4), WORKS),
        (Tile(64, 16, 256, 6, 4), TOO_LARGE),
        (Tile(32, 32, 256, 8, 4), WORKS),  # too short for wgmma, so it has a buffer less
    ],
)
def test_it_agrees_on_each_side_of_a_limit(tile, expected):
    product, loop = (torch.bfloat16, False, 64, 64, 4096, "kk"), DotLoop(torch.bfloat16, 4096, True)
    assert outcome_of(source_of(product, loop, tile), seconds=60)[0] == expected
    assert (objection(tile, loop, H100) is None) == (expected == WORKS)
