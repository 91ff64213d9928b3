"""Convolutions whose windows barely overlap, or have few channels, as matrix products."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tunesmith.rules.bands import (
    MOST_UNROLLED,
    all_terms,
    gathered,
    is_channels_last,
    overlap_added,
    tables_of,
)
from tunesmith.rules.convolution_parts import (
    GRADIENTS,
    Geometry,
    Gradients,
    chosen,
    geometry_of,
    gradients_by,
    is_plain_convolution,
    is_wanted,
    plus_bias,
)
from tunesmith.rules.products import ALIGNMENT, product, wide_product
from tunesmith.rules.registry import rule
from tunesmith.rules.windows import Slide, extent, places_in, windows_over

aten = torch.ops.aten

_FEW_CHANNELS = 7  # the library pads them to 8, or leaves its tensor cores idle
_MOST_GROWTH = 8  # the patches' size over the response's
_MOST_OVERLAPS = 4  # windows over a place, as when a kernel is twice its stride


def _is_pointwise(geometry: Geometry) -> bool:
    return all(slide.taps == 1 and _tiles(slide) for slide in geometry.slides)


def _tiles(slide: Slide) -> bool:
    size, windows, taps, *settings = slide
    return settings == [taps, 0, 1] and size == windows * taps


def _overlaps(geometry: Geometry) -> bool:
    return any(extent(slide.taps, slide.dilation) > slide.stride for slide in geometry.slides)


def _rows(x: Tensor) -> Tensor:
    """A row of channels for each place."""
    return x.movedim(1, -1).flatten(0, -2)


def _aligned(matrix: Tensor) -> Tensor:
    spare = -matrix.shape[1] % (ALIGNMENT // matrix.itemsize)
    return aten.constant_pad_nd(matrix, [0, spare]) if spare else matrix


def _patches(image: Tensor, geometry: Geometry) -> Tensor:
    """A row for each window, in the order in which the image lies in memory."""
    slides, rank = geometry.slides, len(geometry.slides)
    if all(map(_tiles, slides)):
        # A view, so that an image that already lies in rows is not copied.
        tiles = image.view(*image.shape[:2], *(n for s in slides for n in (s.windows, s.taps)))
        windows = tiles.permute(0, 1, *range(2, tiles.dim(), 2), *range(3, tiles.dim(), 2))
    else:
        windows = gathered(image, 2, all_terms(tables_of([*map(places_in, slides)], image)))
    windows = windows.movedim(1, -1 if is_channels_last(image) else rank + 1)
    return _aligned(windows.flatten(rank + 1).flatten(0, rank))


def _respond(image: Tensor, weight: Tensor, geometry: Geometry, channels: str = "last") -> Tensor:
    windows = [slide.windows for slide in geometry.slides]
    if channels == "first":
        filters = weight.flatten(1).expand(image.shape[0], -1, -1)
        return torch.unflatten(product(filters, image.flatten(2)), 2, windows)
    filters = (weight.movedim(1, -1) if is_channels_last(image) else weight).flatten(1)
    rows = product(_patches(image, geometry), _aligned(filters).T)
    return rows.view(image.shape[0], *windows, -1).movedim(-1, 1)


def _spread(response: Tensor, weight: Tensor, geometry: Geometry, channels: str) -> Tensor:
    multiply = wide_product if _overlaps(geometry) else product  # partial sums stay unrounded
    batch, _, *windows = response.shape
    rank, kernel = len(windows), weight.shape[2:]
    if channels == "first":
        columns = multiply(weight.flatten(1).T.expand(batch, -1, -1), response.flatten(2))
        columns = columns.view(batch, -1, *kernel, *windows)
        columns = columns.permute(0, 1, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank))
    else:
        columns = multiply(_rows(response), weight.movedim(1, -1).flatten(1))
        columns = columns.view(batch, *windows, *kernel, -1).movedim(-1, 1)
    if _is_pointwise(geometry):
        return columns.flatten(rank + 1)
    first_tap: Any = (..., *[0] * rank)
    return overlap_added(columns, [*map(windows_over, geometry.slides)], columns[first_tap])


def _correlate(image: Tensor, response: Tensor, geometry: Geometry) -> Tensor:
    kernel = [slide.taps for slide in geometry.slides]
    filters = product(_rows(response).T, _patches(image, geometry))
    filters = filters[:, : geometry.image_channels * math.prod(kernel)]
    if is_channels_last(image):
        return torch.unflatten(filters, 1, (*kernel, -1)).movedim(-1, 1)
    return torch.unflatten(filters, 1, (-1, *kernel))


def _keeps_precision(x: Tensor) -> bool:
    """Products and convolutions each have a switch for TF32."""
    cudnn: Any = torch.backends.cudnn
    is_coarser = torch.backends.cuda.matmul.fp32_precision == "tf32" != cudnn.conv.fp32_precision
    return not (x.is_cuda and x.dtype == torch.float32 and is_coarser)


def _is_a_product(x: Tensor, weight: Tensor, geometry: Geometry, spreads: bool) -> bool:
    if geometry.groups > 1 or not is_plain_convolution(x, weight, geometry):
        return False
    overlaps = math.prod(windows_over(slide).width for slide in geometry.slides)
    is_strided = all(slide.stride > 1 for slide in geometry.slides)
    is_thin = (
        geometry.image_channels <= _FEW_CHANNELS
        and math.prod(weight.shape[1:]) <= _MOST_GROWTH * geometry.response_channels
    )
    if spreads:
        is_thin = overlaps <= (MOST_UNROLLED if is_thin else _MOST_OVERLAPS * is_strided)
    return _keeps_precision(x) and (is_thin or not _overlaps(geometry))


def _is_dense(x: Tensor, weight: Tensor, bias: Tensor | None, *others: Any, channels: str) -> bool:
    """One group, and no overlap, under 8 input channels, or transposed with little overlap."""
    geometry = geometry_of(x, weight, *others)
    needs_no_copy = not is_channels_last(x) and (geometry.transposed or _is_pointwise(geometry))
    is_product = _is_a_product(x, weight, geometry, geometry.transposed)
    return is_product and (channels == "last" or needs_no_copy)


@rule(aten.convolution.default, params={"channels": ("first", "last")}, when=_is_dense)
def patch_product(
    x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any, channels: str
) -> Tensor:
    """Gathers windows for an aligned product; if transposed, shuffles or adds a product's rows."""
    geometry = geometry_of(x, weight, *settings)
    result = (_spread if geometry.transposed else _respond)(x, weight, geometry, channels)
    return plus_bias(result, bias, x.dtype)


def _was_dense(
    grad: Tensor, x: Tensor, weight: Tensor, bias_size: Any, *others: Any, gradients: str
) -> bool:
    """One group, and no overlap or under 8 channels; an input's gradient with little overlap."""
    *settings, mask = others
    geometry = geometry_of(x, weight, *settings)
    parts = zip(chosen(gradients), (not geometry.transposed, False), strict=True)
    return is_wanted(mask, gradients) and all(
        _is_a_product(x, weight, geometry, spreads) for own, spreads in parts if own
    )


@rule(aten.convolution_backward.default, params=GRADIENTS, when=_was_dense)
def patch_product_gradients(grad: Tensor, *others: Any, gradients: str) -> Gradients:
    """Each gradient as one matrix product."""
    spread = partial(_spread, channels="last" if is_channels_last(grad) else "first")
    return gradients_by(_respond, spread, _correlate, (grad, *others), gradients)
