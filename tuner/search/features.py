"""What is known of a point before any trial: which points are like it, and how promising it is."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tunesmith.search.grid import Axis, Floats

Sizes = Mapping[str, int]

# Steps along each kind of feature after which times have little in common. These and the doubts
# below are round values from a search over recorded landscapes, cut and renamed at random.
_REACH = {"tile": 2.6, "warps": 2.1, "stages": 2.1, "ordered": 2.4, "method": 2.0}
_AREA, _PER_WARP, _ROWS_PER_WARP, _STAGED, _WASTE, _PROGRAMS = 5.7, 5.0, 2.4, 2.5, 2.0, 2.7
# Halvings of a point's promise, for each doubling of a flaw.
_FOR_WASTE, _FOR_IDLE, _FOR_NARROW, _FOR_SPILLING = 0.65, 0.14, 0.12, 0.12
# In doublings: programs that fill a large GPU, and a warp's elements at 4 and at 32 a thread.
_ENOUGH_PROGRAMS, _FULL_VECTORS, _FULL_REGISTERS = 7.0, 7.0, 10.0


class Described(NamedTuple):
    features: Floats  # a row for each, scaled so that a distance of 1 is far
    doubt: Floats


def describe(axes: tuple[Axis, ...], places: Floats, sizes: Sizes) -> Described:
    features = []
    for axis, row in zip(axes, places, strict=True):
        is_method = axis.role == "method"
        rows = [row == at for at in range(len(axis.values))] if is_method else [row]
        features += [each / _REACH[axis.role] for each in rows]
    doubt = np.zeros(places.shape[1], np.float32)
    by_role = {axis.role: (axis, row) for axis, row in zip(axes, places, strict=True)}
    named = [(_stem(a.name), row) for a, row in zip(axes, places, strict=True) if a.role == "tile"]
    named.sort(key=lambda entry: entry[0] == "K")  # a product's depth is no side of its tile
    tiles = [row for _, row in named]
    area = np.sum(tiles[:2], axis=0)
    if len(tiles) > 1:
        features.append(area / _AREA)
    if tiles and "warps" in by_role:
        warps = by_role["warps"][1]
        features.append((area - warps) / _PER_WARP)
        if len(tiles) > 1:  # with one, the tile may have another side that is no axis
            features.append((tiles[0] - warps) / _ROWS_PER_WARP)
            doubt += _FOR_NARROW * np.maximum(0, _FULL_VECTORS - area + warps) ** 2
            doubt += _FOR_SPILLING * np.maximum(0, area - warps - _FULL_REGISTERS)
    if len(tiles) > 2 and "stages" in by_role:
        axis, row = by_role["stages"]
        stages = np.log2(np.array(axis.values, np.float32))[row.astype(int)]
        features.append((np.logaddexp2(*tiles[:2]) + tiles[2] + stages) / _STAGED)
    lengths = {_stem(name): size for name, size in sizes.items() if size > 0}
    if covering := [(lengths[stem], 2**row) for stem, row in named if stem in lengths]:
        counts = [np.log2(np.ceil(length / block)) for length, block in covering]
        waste = sum(c + np.log2(b / n) for c, (n, b) in zip(counts, covering, strict=True))
        programs = np.sum(counts[:2], axis=0)
        features += [waste / _WASTE, np.minimum(programs, _ENOUGH_PROGRAMS + 1) / _PROGRAMS]
        doubt += _FOR_WASTE * waste + _FOR_IDLE * np.maximum(0, _ENOUGH_PROGRAMS - programs)
    return Described(np.array(features, np.float32).reshape(len(features), len(doubt)), doubt)


def distance(sizes: Sizes, others: Sizes) -> float:
    """In doublings."""
    ratios = [max(sizes[name], 1) / max(others[name], 1) for name in sizes.keys() & others.keys()]
    return float(np.linalg.norm(np.log2(ratios)))


def _stem(name: str) -> str:
    """What a block has in common with the size that it covers, as BLOCK_SIZE_M has with m."""
    return re.sub("BLOCK|TILE|SIZE|_|^B(?=[A-Z]$)", "", name.upper())
