"""Sums and variances of a few long rows, block by block."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tunesmith.rules.blocks import BLOCKS, dims_of, has_few_long_rows, length_of, total
from tunesmith.rules.moments import MOMENT_AXES, may_gain, moments
from tunesmith.rules.precision import are_plain_floats, widened
from tunesmith.rules.registry import rule

aten = torch.ops.aten

Dims = Sequence[int] | None


def _sums_few_long_rows(
    x: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
    block: int,
) -> bool:
    """Floats summed in their own type, over few rows of at least four blocks."""
    same_type = dtype in (None, x.dtype)
    return are_plain_floats(x) and same_type and has_few_long_rows(x, dims_of(x, dim), block)


@rule(aten.sum.default, aten.sum.dim_IntList, params={"block": BLOCKS}, when=_sums_few_long_rows)
def two_stage_sum(
    x: Tensor,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
    block: int,
) -> Tensor:
    """Sums each block, then the blocks."""
    return _as_result(total(widened(x), dims_of(x, dim), block), x, dim, keepdim)


def _as_result(reduced: Tensor, x: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    return (reduced if keepdim else reduced.squeeze(dims_of(x, dim))).to(x.dtype)


def _has_long_rows(
    x: Tensor,
    dim: Dims = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    block: int,
    method: str,
) -> bool:
    """Floats, in few rows of at least four blocks, or in whole rows that fit the cache."""
    dims = dims_of(x, dim)
    has_freedom = length_of(x, dims) > (1 if correction is None else correction)
    return are_plain_floats(x) and has_freedom and may_gain(x, dims, block, method)


def _variance_and_mean(
    x: Tensor, dim: Dims, correction: float | None, block: int, method: str
) -> tuple[Tensor, Tensor]:
    dims = dims_of(x, dim)
    mean, squares = moments(widened(x), dims, block, method)
    return squares / (length_of(x, dims) - (1 if correction is None else correction)), mean


@rule(aten.var.correction, params=MOMENT_AXES, when=_has_long_rows)
def blocked_var(
    x: Tensor,
    dim: Dims = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    block: int,
    method: str,
) -> Tensor:
    """Merges the means and variances of blocks, each from two passes or from Welford's one."""
    variance, _ = _variance_and_mean(x, dim, correction, block, method)
    return _as_result(variance, x, dim, keepdim)


@rule(aten.std.correction, params=MOMENT_AXES, when=_has_long_rows)
def blocked_std(
    x: Tensor,
    dim: Dims = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    block: int,
    method: str,
) -> Tensor:
    """The root of `blocked_var`."""
    variance, _ = _variance_and_mean(x, dim, correction, block, method)
    return _as_result(variance.sqrt(), x, dim, keepdim)


@rule(aten.var_mean.correction, params=MOMENT_AXES, when=_has_long_rows)
def blocked_var_mean(
    x: Tensor,
    dim: Dims = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    block: int,
    method: str,
) -> tuple[Tensor, Tensor]:
    """`blocked_var`, with the mean that it finds on the way."""
    variance, mean = _variance_and_mean(x, dim, correction, block, method)
    return _as_result(variance, x, dim, keepdim), _as_result(mean, x, dim, keepdim)


@rule(aten.std_mean.correction, params=MOMENT_AXES, when=_has_long_rows)
def blocked_std_mean(
    x: Tensor,
    dim: Dims = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    block: int,
    method: str,
) -> tuple[Tensor, Tensor]:
    """`blocked_std`, with the mean that it finds on the way."""
    variance, mean = _variance_and_mean(x, dim, correction, block, method)
    return _as_result(variance.sqrt(), x, dim, keepdim), _as_result(mean, x, dim, keepdim)
