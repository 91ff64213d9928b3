"""Cases for operators outside the main families."""

import random
from collections.abc import Iterator

import torch
from torch.nn import functional as F

from tunesmith.contract.case import Case


def cases(chance: random.Random) -> Iterator[Case]:
    """In float32. The suite varies their types, layouts and values, but not their sizes."""
    # OpInfo's activations are short, and stay out of the tails.
    for spread in (1e-3, 1, 5, 100):
        x = spread * torch.randn(chance.randint(2, 5), 1031)
        yield Case(torch.tanh, (x,))
        for form in ("none", "tanh"):
            yield Case(F.gelu, (x,), {"approximate": form})
    for pad in ((1, 1), (3, 0), (0, 2, 1, 0), (2, 1, 0, 0, 1, 1)):
        yield Case(F.pad, (torch.randn(2, 1, 37), pad), {"value": chance.choice([0, -torch.inf])})
    # OpInfo's grids have fewer points than their images have pixels.
    for height, width in ((1, 1), (1, 7), (5, 3), (8, 8)):
        image, grid = torch.randn(2, 3, height, width), 3 * torch.rand(2, 7, 5, 2) - 1.5
        for corners in (False, True):
            yield Case(F.grid_sample, (image, grid), {"align_corners": corners})
    for _ in range(40):
        size, kernel, dilation, padding, stride = (
            (chance.randint(*ends), chance.randint(*ends))
            for ends in ((7, 12), (1, 4), (1, 2), (0, 2), (1, 3))
        )
        settings = (kernel, dilation, padding, stride)
        image = torch.randn(*chance.choice([(3,), (1, 1), (2, 3)]), *size)
        yield Case(F.fold, (torch.randn_like(F.unfold(image, *settings)), size, *settings))
