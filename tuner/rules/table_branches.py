"""Where Inductor's own table branches on shape or device: the branch that it would not take.

Those of products, pooling, `topk` and `index_add` are with their families.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tunesmith.compiler.primitives import decomposed_grid_sample
from tunesmith.rules.precision import are_plain_floats, widened
from tunesmith.rules.registry import rule

aten = torch.ops.aten


def _wants_bias_on_cpu(gradient: Tensor, x: Tensor, *others: Any) -> bool:
    """On a CPU, where the bias needs a gradient."""
    return gradient.is_cpu and are_plain_floats(gradient, x) and others[-1][2]


@rule(aten.convolution_backward.default, when=_wants_bias_on_cpu)
def summed_bias_gradient(gradient: Tensor, *others: Any) -> tuple[Tensor | None, ...]:
    """The bias's gradient as a sum, which fuses with what made the gradient."""
    *geometry, (of_input, of_weight, _) = others
    rest: Sequence[Tensor | None] = [None, None]
    if of_input or of_weight:
        rest = aten.convolution_backward(gradient, *geometry, [of_input, of_weight, False])[:2]
    return *rest, widened(gradient).sum([0, *range(2, gradient.dim())]).to(gradient.dtype)


def _is_bilinear(x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool) -> bool:
    """Bilinear, with zeros outside."""
    return are_plain_floats(x, grid) and (mode, padding) == (0, 0)


@rule(aten.grid_sampler_2d.default, when=_is_bilinear)
def regrouped_grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool) -> Any:
    """Coordinates once for each pixel where stock has them for each channel, and the reverse."""
    per_channel = x.is_cpu and x.is_contiguous()
    sampled = decomposed_grid_sample(widened(x), widened(grid), mode, padding, corners, per_channel)
    return sampled.to(x.dtype)


def _scatters_on_cpu(x: Tensor, mask: Tensor, source: Tensor) -> bool:
    """On a CPU."""
    return x.is_cpu and x.numel() > 0 and source.numel() > 0


@rule(aten.masked_scatter.default, when=_scatters_on_cpu)
def gathered_masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A gather at the mask's running count, taken by rows where the mask is broadcast."""
    x, mask = torch.broadcast_tensors(x, mask)
    width = x.shape[-1] if x.dim() and mask.stride(-1) == 0 else 1
    picks = (mask[..., 0] if width > 1 else mask).reshape(-1, 1)
    places = (picks.cumsum(0) - 1) * width + torch.arange(width, device=x.device)
    taken = source.flatten()[torch.where(picks, places, 0)]
    return torch.where(mask, taken.reshape(x.shape), x)


def _reduces_floats(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> bool:
    """Floats, to their largest or smallest."""
    return (
        are_plain_floats(x, source) and x.dim() == source.dim() > 0 and reduce in ("amax", "amin")
    )


@rule(aten.index_reduce.default, when=_reduces_floats)
def scattered_index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """A `scatter_reduce` with the index broadcast."""
    along = [-1 if each == dim % x.dim() else 1 for each in range(x.dim())]
    places = index.long().reshape(along).expand_as(source)
    return x.scatter_reduce(dim, places, source, reduce, include_self=include_self)


def _names_dimensions(
    x: Tensor, shifts: Sequence[int], dims: Sequence[int] = (), *, form: str
) -> bool:
    """Along given dimensions."""
    return len(dims) > 0 and x.dim() > 0 and x.numel() > 0


@rule(aten.roll.default, params={"form": ("joined", "indexed")}, when=_names_dimensions)
def rolled(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = (), *, form: str) -> Tensor:
    """Two slices joined, or an index modulo the size."""
    for shift, dim in zip(shifts, dims, strict=True):
        size = x.shape[dim]
        start = (size - shift % size) % size
        if form == "joined":
            x = torch.cat([x.narrow(dim, start, size - start), x.narrow(dim, 0, start)], dim)
        else:
            x = x.index_select(dim, (torch.arange(size, device=x.device) + start).fmod(size))
    return x
