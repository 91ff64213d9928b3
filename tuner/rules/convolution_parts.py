"""A convolution, transposed or not, and its gradients, from three maps.

An image has windows, and a response has one place for each. The maps take image and weight to a
response; response and weight to an image; and image and response to a weight. A transposed
convolution is the second, so it needs no forms of its own.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tunesmith.rules.bands import PLACES_LIMIT
from tunesmith.rules.precision import are_plain_floats, widened
from tunesmith.rules.windows import Slide, extent, per_dimension

aten = torch.ops.aten

GRADIENTS = {"gradients": ("input", "both", "weight")}  # the rule's own; the library does the rest
Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]


class Geometry(NamedTuple):
    slides: list[Slide]
    transposed: bool
    groups: int
    image_channels: int  # in a group
    response_channels: int


Map = Callable[[Tensor, Tensor, Geometry], Tensor]


def geometry_of(
    x: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Geometry:
    rank = weight.dim() - 2
    settings = (per_dimension(each, rank) for each in (stride, padding, dilation, output_padding))
    slides = []
    for given, taps, step, pad, gap, extra in zip(
        x.shape[-rank:], weight.shape[2:], *settings, strict=True
    ):
        margin = extent(taps, gap) - 2 * pad
        size = (given - 1) * step + margin + extra if transposed else given
        windows = given if transposed else (given - margin) // step + 1
        slides.append(Slide(size, windows, taps, step, pad, gap))
    return Geometry(slides, transposed, groups, weight.shape[1], weight.shape[0] // groups)


def is_plain_convolution(x: Tensor, weight: Tensor, geometry: Geometry) -> bool:
    fits = all(0 < slide.size < PLACES_LIMIT for slide in geometry.slides)
    return are_plain_floats(x, weight) and x.dim() == weight.dim() and fits


def plus_bias(result: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Tensor:
    if bias is not None:
        result = widened(result) + widened(bias).reshape(-1, *[1] * (result.dim() - 2))
    return result.to(dtype)


def chosen(gradients: str) -> tuple[bool, bool]:
    """Whether the rule does the input's and the weight's gradient."""
    return gradients != "weight", gradients != "input"


def is_wanted(mask: Sequence[bool], gradients: str) -> bool:
    return all(wanted for wanted, own in zip(mask, chosen(gradients), strict=False) if own)


def gradients_by(
    respond: Map, spread: Map, correlate: Map, args: Sequence[Any], gradients: str
) -> Gradients:
    """The results of convolution_backward(*args)."""
    grad, x, weight, _bias_size, *settings, mask = args
    geometry = geometry_of(x, weight, *settings)
    does_input, does_weight = chosen(gradients)
    left = [mask[0] and not does_input, mask[1] and not does_weight, False]
    of_input = of_weight = of_bias = None
    if any(left):
        of_input, of_weight, _ = aten.convolution_backward.default(*args[:-1], left)
    if does_input:
        of_input = (respond if geometry.transposed else spread)(grad, weight, geometry).to(x.dtype)
    if does_weight:
        image, response = (grad, x) if geometry.transposed else (x, grad)
        of_weight = correlate(image, response, geometry).to(weight.dtype)
    if mask[2]:
        of_bias = widened(grad).sum([0, *range(2, grad.dim())]).to(grad.dtype)
    return of_input, of_weight, of_bias
