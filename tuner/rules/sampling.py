"""Bilinear sampling at a grid's points, a pixel's channels at a time."""

import functools
import itertools
import operator
from typing import NamedTuple

import torch
from torch import Tensor

from tunesmith.compiler.primitives import stored
from tunesmith.rules.bands import PLACES_LIMIT, is_channels_last
from tunesmith.rules.precision import are_plain_floats, widened
from tunesmith.rules.registry import rule

aten = torch.ops.aten


class _Side(NamedTuple):
    """Along one axis, the pixel on one side of each point."""

    place: Tensor  # 0 where it is outside
    inside: Tensor
    weight: Tensor


def _sides(coordinates: Tensor, size: int, corners: bool) -> list[_Side]:
    at = coordinates * ((size - 1 if corners else size) / 2) + (size - 1) / 2
    low = at.floor()
    sides = []
    for place, weight in ((low, low + 1 - at), (low + 1, at - low)):
        inside = (place >= 0) & (place < size)
        sides.append(_Side(torch.where(inside, place, 0).int(), inside, weight))
    return sides


def _is_bilinear(x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool) -> bool:
    """Floats with two channels or more, bilinear, with zeros outside, reading all of the image."""
    pixels, points = x.shape[2] * x.shape[3], grid.shape[1] * grid.shape[2]
    repays_copy = x.shape[1] > 1 and (is_channels_last(x) or 4 * points >= pixels)
    is_plain = are_plain_floats(x, grid) and (mode, padding) == (0, 0)
    return is_plain and repays_copy and pixels < PLACES_LIMIT


@rule(aten.grid_sampler_2d.default, when=_is_bilinear)
def sampled_pixels(x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool) -> Tensor:
    """From a channels-last copy, so that each corner is one index and one run of memory."""
    batch, channels, height, width = x.shape
    pixels = stored(x.permute(0, 2, 3, 1)).flatten(1, 2)
    points = widened(grid).flatten(1, 2)
    images = torch.arange(batch, device=x.device)[:, None]

    def term(row: _Side, column: _Side) -> Tensor:
        values = widened(aten._unsafe_index(pixels, [images, row.place * width + column.place]))
        inside = (row.inside & column.inside)[..., None]
        weight = (row.weight * column.weight)[..., None]
        # At a point that is not finite, ATen gives NaN on a CPU and zero on a GPU.
        if x.is_cpu:
            return torch.where(inside, values, 0) * weight
        return torch.where(inside, values * weight, 0)

    sides = _sides(points[..., 1], height, corners), _sides(points[..., 0], width, corners)
    total = functools.reduce(operator.add, itertools.starmap(term, itertools.product(*sides)))
    return stored(total.to(x.dtype)).view(batch, *grid.shape[1:3], channels).permute(0, 3, 1, 2)
