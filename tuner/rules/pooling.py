"""Average pooling and its gradient as weighted sums of direct loads."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tunesmith.rules.bands import PLACES_LIMIT, Band, Table, suits, weighted_sums
from tunesmith.rules.precision import are_plain_floats
from tunesmith.rules.registry import rule
from tunesmith.rules.windows import (
    Slide,
    adaptive_bounds,
    adaptive_windows_over,
    extent,
    per_dimension,
    places_in,
    places_in_adaptive,
    windows_over,
)

aten = torch.ops.aten

SEPARABLE = {"separable": (False, True)}
Sizes = Sequence[int]


def pooling_slides(
    x: Tensor,
    kernel: Sizes,
    stride: Sizes = (),
    padding: int | Sizes = 0,
    dilation: int | Sizes = 1,
    ceil_mode: bool = False,
) -> list[Slide]:
    """Empty where no rule applies. One number for a kernel does not tell how many dimensions."""
    rank = len(kernel)
    if rank == 1 or not are_plain_floats(x):
        return []
    settings = (per_dimension(each, rank) for each in (stride or kernel, padding, dilation))
    slides = []
    for size, taps, step, pad, gap in zip(x.shape[-rank:], kernel, *settings, strict=True):
        last = (size + 2 * pad - extent(taps, gap) + (step - 1) * ceil_mode) // step
        if ceil_mode and last * step >= size + pad:  # it would start past the end
            last -= 1
        slides.append(Slide(size, last + 1, taps, step, pad, gap))
    return slides


def adaptive_sizes(x: Tensor, pooled: Sizes) -> list[tuple[int, int]]:
    """The size and the windows of each pooled dimension. Empty where no rule applies."""
    pairs = list(zip(x.shape[-len(pooled) :], pooled, strict=True))
    # A gradient's whole shape does not tell which dimensions were pooled, but which changed.
    while len(pooled) == x.dim() and pairs and pairs[0][0] == pairs[0][1]:
        del pairs[0]
    fits = all(0 < size * windows < PLACES_LIMIT for size, windows in pairs)
    return pairs if fits and are_plain_floats(x) else []


def _averaging(band: Band, divisor: Callable[[Tensor], Tensor], x: Tensor, back: bool) -> Band:
    """The band with each term divided by the divisor of its window."""
    dtype = torch.promote_types(x.dtype, torch.float32)

    def table(term: Tensor, result: Tensor) -> Table:
        found = band.table(term, result)
        weights = divisor(found.places if back else result).to(dtype).reciprocal()
        return Table(found.places, found.inside, weights)

    return band._replace(table=table)


def _sliding(
    back: bool,
    x: Tensor,
    kernel: Sizes,
    stride: Sizes = (),
    padding: int | Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> list[Band]:
    def band(dim: int, slide: Slide) -> Band:
        def divisor(window: Tensor) -> Tensor:
            if divisor_override:
                return torch.full_like(window, 1 if dim else divisor_override)
            counted = slide.padding * count_include_pad
            if counted == slide.padding and not ceil_mode:
                return torch.full_like(window, slide.taps)
            start = window * slide.stride - slide.padding
            end = (start + slide.taps).clamp(max=slide.size + counted)
            return (end - start.clamp(min=-counted)).clamp(min=1)

        return _averaging((windows_over if back else places_in)(slide), divisor, x, back)

    slides = pooling_slides(x, kernel, stride, padding, 1, ceil_mode)
    return [band(dim, slide) for dim, slide in enumerate(slides)]


def _adaptive(back: bool, x: Tensor, pooled: Sizes) -> list[Band]:
    def band(size: int, windows: int) -> Band:
        def divisor(window: Tensor) -> Tensor:
            start, end = adaptive_bounds(window, size, windows)
            return end - start

        reads = adaptive_windows_over if back else places_in_adaptive
        return _averaging(reads(size, windows), divisor, x, back)

    return [band(*pair) for pair in adaptive_sizes(x, pooled)]


def _is_average(*args: Any, separable: bool) -> bool:
    """Floats; separable where windows of 9 or more overlap."""
    return suits(_sliding(False, *args), separable)


@rule(aten.avg_pool2d.default, aten.avg_pool3d.default, params=SEPARABLE, when=_is_average)
def summed_windows(x: Tensor, *settings: Any, separable: bool) -> Tensor:
    """Sums each window in generated code, in one pass or in one for each dimension."""
    return weighted_sums(x, _sliding(False, x, *settings), separable)


def _is_average_gradient(grad: Tensor, *args: Any, separable: bool) -> bool:
    """Floats; separable where 9 or more windows cover a place."""
    return suits(_sliding(True, *args), separable)


@rule(
    aten.avg_pool2d_backward.default,
    aten.avg_pool3d_backward.default,
    params=SEPARABLE,
    when=_is_average_gradient,
)
def gathered_average_gradient(grad: Tensor, *args: Any, separable: bool) -> Tensor:
    """Has each place sum the gradients of the windows that cover it."""
    return weighted_sums(grad, _sliding(True, *args), separable)


def _is_adaptive(x: Tensor, pooled: Sizes, *, separable: bool) -> bool:
    """Floats; separable where windows of 9 or more overlap."""
    return suits(_adaptive(False, x, pooled), separable)


@rule(
    aten._adaptive_avg_pool2d.default,
    aten._adaptive_avg_pool3d.default,
    params=SEPARABLE,
    when=_is_adaptive,
)
def summed_adaptive_windows(x: Tensor, pooled: Sizes, *, separable: bool) -> Tensor:
    """Sums each window in generated code, masking those shorter than the longest."""
    return weighted_sums(x, _adaptive(False, x, pooled), separable)


def _is_adaptive_gradient(grad: Tensor, x: Tensor, *, separable: bool) -> bool:
    """Floats; separable where 9 or more windows cover a place."""
    return suits(_adaptive(True, x, grad.shape), separable)


@rule(
    aten._adaptive_avg_pool2d_backward.default,
    aten._adaptive_avg_pool3d_backward.default,
    params=SEPARABLE,
    when=_is_adaptive_gradient,
)
def gathered_adaptive_gradient(grad: Tensor, x: Tensor, *, separable: bool) -> Tensor:
    """Has each place sum the gradients of the windows that cover it."""
    return weighted_sums(grad, _adaptive(True, x, grad.shape), separable)
