"""Convolutions with few channels in a group, and their gradients, as pointwise arithmetic."""

import functools
import math
import operator
from typing import Any

import torch
from torch import Tensor

from tunesmith.compiler.primitives import stored
from tunesmith.rules.bands import (
    Band,
    gathered,
    memory_order,
    one_term,
    overlap_added,
    tables_of,
    terms_of,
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
from tunesmith.rules.precision import widened
from tunesmith.rules.registry import rule
from tunesmith.rules.windows import places_in, windows_over

aten = torch.ops.aten

_MOST_TERMS = 49  # the code, and the time to compile it, grow with each
_MOST_CHANNELS = 4  # in a group; with more, the library fills its tensor cores


def _across_group(x: Tensor, groups: int, channel: int, copies: int) -> Tensor:
    """One channel of each group, repeated."""
    picked = torch.unflatten(x, 1, (groups, -1))[:, :, channel : channel + 1]
    return picked.expand(-1, -1, copies, *x.shape[2:]).flatten(1, 2)


def _respond(image: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    tables = tables_of([*map(places_in, geometry.slides)], image)
    per_channel = (-1, *[1] * len(tables))
    terms = (
        widened(gathered(source, 2, one_term(tables, tap)))
        * widened(weight.movedim(0, -1)[channel, *tap]).reshape(per_channel)
        for channel in range(geometry.image_channels)
        for source in [_across_group(image, geometry.groups, channel, geometry.response_channels)]
        for tap in terms_of(tables)
    )
    return functools.reduce(operator.add, terms)


def _spread(response: Tensor, weight: Tensor, geometry: Geometry) -> Tensor:
    bands = [*map(windows_over, geometry.slides)]
    others = [None] * len(bands)
    # Products of plain loads are too cheap for Inductor to store them for every tap.
    response, weight = stored(response, memory_order(response)), stored(weight)

    def from_channel(channel: int) -> Tensor:
        source = _across_group(response, geometry.groups, channel, geometry.image_channels)
        filters = weight.unflatten(0, (geometry.groups, -1))[:, channel].flatten(0, 1)
        columns = widened(source)[..., *others] * widened(filters)[:, *others]
        return overlap_added(columns, bands, response)

    return functools.reduce(operator.add, map(from_channel, range(geometry.response_channels)))


def _last_tap_first(band: Band) -> Band:
    """Places equal to the forward pass's would be saved from it, and then loaded indirectly."""
    return band._replace(table=lambda tap, window: band.table(band.width - 1 - tap, window))


def _correlate(image: Tensor, response: Tensor, geometry: Geometry) -> Tensor:
    tables = tables_of([_last_tap_first(places_in(slide)) for slide in geometry.slides], image)
    responses = widened(response).unflatten(1, (geometry.groups, -1, 1))
    images = image.unflatten(1, (geometry.groups, 1, -1))
    places = [0, *range(4, responses.dim())]
    # A sum for each tap, not a dimension for them: these fuse, and read the tensors once.
    sums = [
        (responses * widened(gathered(images, 4, one_term(tables, tap)))).sum(places)
        for tap in terms_of(tables)
    ]
    kernel = [slide.taps for slide in geometry.slides]
    return torch.stack(sums[::-1], -1).view(response.shape[1], -1, *kernel)


def _is_narrow(x: Tensor, weight: Tensor, geometry: Geometry) -> bool:
    few, many = sorted((geometry.image_channels, geometry.response_channels))
    return is_plain_convolution(x, weight, geometry) and (few == 1 or many <= _MOST_CHANNELS)


def _is_short(geometry: Geometry, spreads: bool) -> bool:
    channels = geometry.response_channels if spreads else geometry.image_channels
    reads = windows_over if spreads else places_in
    terms = channels * math.prod(reads(slide).width for slide in geometry.slides)
    return channels <= _MOST_CHANNELS and terms <= _MOST_TERMS


def _has_small_groups(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> bool:
    """Groups of 2 to 4 channels, or of 1 to 4 if transposed; at most 49 terms for a result."""
    geometry = geometry_of(x, weight, *settings)
    is_new = geometry.transposed or geometry.image_channels > 1  # else shifted_multiply_adds
    return is_new and _is_narrow(x, weight, geometry) and _is_short(geometry, geometry.transposed)


@rule(aten.convolution.default, when=_has_small_groups)
def grouped_multiply_adds(x: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any) -> Tensor:
    """Adds a shifted product for each channel of the group and each tap."""
    geometry = geometry_of(x, weight, *settings)
    result = (_spread if geometry.transposed else _respond)(x, weight, geometry)
    return plus_bias(result, bias, x.dtype)


def _had_small_groups(
    grad: Tensor, x: Tensor, weight: Tensor, bias_size: Any, *others: Any, gradients: str
) -> bool:
    """Depthwise, or groups of at most 4 channels; at most 49 terms for a result."""
    *settings, mask = others
    geometry = geometry_of(x, weight, *settings)
    does_input, does_weight = chosen(gradients)
    pairs = geometry.image_channels * geometry.response_channels
    has_few_sums = math.prod(weight.shape[2:]) <= _MOST_TERMS and pairs <= _MOST_CHANNELS**2
    return (
        is_wanted(mask, gradients)
        and _is_narrow(x, weight, geometry)
        and (not does_input or _is_short(geometry, not geometry.transposed))
        and (not does_weight or has_few_sums)
    )


@rule(aten.convolution_backward.default, params=GRADIENTS, when=_had_small_groups)
def shifted_gradients(*args: Any, gradients: str) -> Gradients:
    """The input's gradient as shifted multiply-adds, and the weight's as a sum for each tap."""
    return gradients_by(_respond, _spread, _correlate, args, gradients)
