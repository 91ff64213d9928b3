"""Sliding and adaptive windows as bands: the places in a window, and the windows over a place."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from tunesmith.rules.bands import Band, Table


class Slide(NamedTuple):
    """`windows` windows along a dimension of `size` places."""

    size: int
    windows: int
    taps: int
    stride: int
    padding: int
    dilation: int


def per_dimension(values: int | Sequence[int], rank: int) -> list[int]:
    return list(values) * (rank // len(values)) if isinstance(values, Sequence) else [values] * rank


def extent(taps: int, dilation: int) -> int:
    return (taps - 1) * dilation + 1


def places_in(slide: Slide) -> Band:
    size, windows, taps, stride, padding, dilation = slide
    overhangs = padding > 0 or (windows - 1) * stride + extent(taps, dilation) > size

    def table(tap: Tensor, window: Tensor) -> Table:
        places = window * stride + (tap * dilation - padding)
        return Table(places, (places >= 0) & (places < size) if overhangs else None)

    return Band(size, windows, taps, table, dilation)


def windows_over(slide: Slide) -> Band:
    """With place + padding = q * stride + r, they are q, q - 1, ..., at r, r + stride, ..."""
    size, windows, taps, stride, padding, dilation = slide
    span = extent(taps, dilation)
    hop = dilation if stride == 1 else 1  # the windows between would all miss
    has_holes = hop != dilation or span % stride != 0
    is_tiled = span == stride and not has_holes and size + padding <= windows * stride

    def table(term: Tensor, place: Tensor) -> Table:
        padded, back = place + padding, term * hop
        window = (padded // stride if stride > 1 else padded) - back
        offset = back * stride + padded % stride if stride > 1 else back
        inside = (window >= 0) & (window < windows)
        if has_holes:
            inside = inside & (offset < span)
        if hop != dilation:
            inside = inside & (offset % dilation == 0)
        tap = offset // dilation if dilation > 1 else offset
        return Table(window, None if is_tiled else inside, taps=tap)

    return Band(windows, size, (span - 1) // (stride * hop) + 1, table)


def adaptive_bounds(window: Tensor, size: int, windows: int) -> tuple[Tensor, Tensor]:
    return window * size // windows, (window * size + (size + windows - 1)) // windows


def places_in_adaptive(size: int, windows: int) -> Band:
    divides = size % windows == 0

    def table(tap: Tensor, window: Tensor) -> Table:
        start, end = adaptive_bounds(window, size, windows)
        return Table(start + tap, None if divides else start + tap < end)

    return Band(size, windows, _longest(size, windows), table)


def adaptive_windows_over(size: int, windows: int) -> Band:
    # The relation is symmetric: a window holds a place if their intervals of [0, 1] overlap.
    band = places_in_adaptive(windows, size)

    def table(term: Tensor, place: Tensor) -> Table:
        found = band.table(term, place)
        return found._replace(taps=place - adaptive_bounds(found.places, size, windows)[0])

    return band._replace(table=table)


def _longest(size: int, windows: int) -> int:
    if size % windows == 0:
        return int(size // windows)
    size, windows = int(size), int(windows)
    return -(-(size + windows - math.gcd(size, windows)) // windows)
