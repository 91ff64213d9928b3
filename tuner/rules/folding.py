"""Adding windows back into place as a gather, where stock scatters them one element at a time."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from tunesmith.rules.bands import MOST_UNROLLED, Band, overlap_added, suits
from tunesmith.rules.precision import are_plain_floats
from tunesmith.rules.registry import rule
from tunesmith.rules.windows import Slide, extent, per_dimension, windows_over

aten = torch.ops.aten
Sizes = Sequence[int]


def _overlap_little(bands: Sequence[Band]) -> bool:
    return suits(bands, False) and math.prod(band.width for band in bands) <= MOST_UNROLLED


def _unfolded(sizes: Sizes, dim: int, size: int, step: int) -> Band:
    return windows_over(Slide(sizes[dim], (sizes[dim] - size) // step + 1, size, step, 0, 1))


def _can_gather_unfolded(grad: Tensor, sizes: Sizes, dim: int, size: int, step: int) -> bool:
    """Floats, with at most 32 windows over a place."""
    if not (are_plain_floats(grad) and sizes):
        return False
    band, windows = _unfolded(sizes, dim, size, step), list(sizes)
    windows[dim] = band.size
    return list(grad.shape) == [*windows, size] and _overlap_little([band])


@rule(aten.unfold_backward.default, when=_can_gather_unfolded)
def gathered_unfold_gradient(grad: Tensor, sizes: Sizes, dim: int, size: int, step: int) -> Tensor:
    """Each place sums the windows that cover it."""
    dim %= len(sizes)
    total = overlap_added(grad.movedim(dim, -2), [_unfolded(sizes, dim, size, step)])
    return total.movedim(-1, dim).to(grad.dtype)


def _folded(*settings: Sizes) -> list[Slide]:
    slides = []
    for size, taps, dilation, padding, stride in zip(
        *(per_dimension(setting, 2) for setting in settings), strict=True
    ):
        windows = (size + 2 * padding - extent(taps, dilation)) // stride + 1
        slides.append(Slide(size, windows, taps, stride, padding, dilation))
    return slides


def _can_gather_columns(columns: Tensor, *settings: Sizes) -> bool:
    """Floats, with at most 32 windows over a pixel."""
    has_pixels = are_plain_floats(columns) and min(settings[0]) > 0
    return has_pixels and _overlap_little([*map(windows_over, _folded(*settings))])


@rule(aten.col2im.default, when=_can_gather_columns)
def gathered_fold(columns: Tensor, *settings: Sizes) -> Tensor:
    """Each pixel sums the windows that cover it."""
    rows, across = slides = _folded(*settings)
    sizes = (-1, rows.taps, across.taps, rows.windows, across.windows)
    windows = columns.reshape(*columns.shape[:-2], *sizes).movedim((-4, -3), (-2, -1))
    return overlap_added(windows, [*map(windows_over, slides)]).to(columns.dtype)
