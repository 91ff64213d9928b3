"""Adding values into the rows that an index names: an embedding's gradient, and its relatives."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tunesmith.compiler.layouts import hint
from tunesmith.rules.precision import are_plain_floats, widened
from tunesmith.rules.registry import rule
from tunesmith.rules.row_sums import METHODS, may_gain, row_sums

aten = torch.ops.aten

_AXES = {"method": METHODS}


def _fits_embedding(
    grad: Tensor, indices: Tensor, rows: int, padding_idx: int, by_frequency: bool, *, method: str
) -> bool:
    """Floats, not scaled by frequency; very few rows, more rows than tokens, or many fewer."""
    is_plain = are_plain_floats(grad) and not by_frequency
    return is_plain and method != "direct" and may_gain(method, rows, indices.numel(), grad)


@rule(aten.embedding_dense_backward.default, params=_AXES, when=_fits_embedding)
def embedding_row_sums(
    grad: Tensor, indices: Tensor, rows: int, padding_idx: int, by_frequency: bool, *, method: str
) -> Tensor:
    """Sums each row under a mask, in a buffer with a slot per token, or in several copies."""
    index, values = indices.reshape(-1), widened(grad).reshape(-1, grad.shape[-1])
    if padding_idx >= 0:
        values = torch.where(index[:, None] == padding_idx, 0, values)
    return row_sums(method, rows, index, values).to(grad.dtype)


def _may_add(x: Tensor, dim: int, index: Tensor, method: str) -> bool:
    is_count = x.dtype in (torch.int32, torch.int64) and method == "masked"
    if x.dim() == 0 or hint(x.numel()) == 0 or not (is_count or are_plain_floats(x)):
        return False
    return may_gain(method, x.shape[dim], index.numel(), x)


def _added(x: Tensor, dim: int, index: Tensor, values: Tensor, method: str) -> Tensor:
    """`values` has x's dimensions, with one slice along `dim` for each entry of `index`."""
    table, values = x.movedim(dim, 0), values.movedim(dim, 0)
    if x.is_floating_point():
        table, values = widened(table), widened(values)
    if method == "direct":
        result = table.index_put((index,), values, accumulate=True)
    else:
        result = table + row_sums(method, table.shape[0], index, values)
    return result.to(x.dtype).movedim(0, dim)


def _fits_index_add(
    x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1, method: str
) -> bool:
    """Floats, or integers into very few rows; `direct` for half precision only."""
    is_stock = method == "direct" and x.itemsize > 2
    return source.dim() == x.dim() and not is_stock and _may_add(x, dim, index, method)


@rule(aten.index_add.default, params=_AXES, when=_fits_index_add)
def index_add_row_sums(
    x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1, method: str
) -> Tensor:
    """As `embedding_row_sums`, or directly into a float32 copy."""
    if alpha != 1:
        source = widened(source) * alpha if x.is_floating_point() else source * int(alpha)
    return _added(x, dim, index.reshape(-1), source, method)


def _line_of(index: Tensor, dim: int) -> Tensor:
    return index.movedim(dim, -1)[(0,) * (index.dim() - 1)]


def _scatters_whole_rows(x: Tensor, dim: int, index: Tensor, src: Tensor, *, method: str) -> bool:
    """An index that is broadcast over all of the other dimensions; otherwise as `index_add`."""
    if not x.dim() == index.dim() == src.dim() > 0 or hint(index.numel()) == 0:
        return False
    others = [d for d in range(x.dim()) if d != dim % x.dim()]
    is_broadcast = all(
        index.shape[d] == x.shape[d] and (index.stride(d) == 0 or x.shape[d] == 1) for d in others
    )
    return is_broadcast and _may_add(x, dim, _line_of(index, dim), method)


@rule(aten.scatter_add.default, params=_AXES, when=_scatters_whole_rows)
def scatter_add_row_sums(x: Tensor, dim: int, index: Tensor, src: Tensor, *, method: str) -> Tensor:
    """Reads one index for each row, and goes on as `index_add_row_sums`."""
    return _added(x, dim, _line_of(index, dim), src[tuple(map(slice, index.shape))], method)


def _accumulates_rows(
    x: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
    *,
    method: str,
) -> bool:
    """Accumulating, through one tensor of integers; otherwise as `index_add`."""
    *skipped, index = indices
    if not accumulate or index is None or any(each is not None for each in skipped):
        return False
    is_plain = index.dtype in (torch.int32, torch.int64) and index.device == values.device
    is_stock = method == "direct" and x.itemsize > 2
    fits = values.dim() < x.dim() + index.dim() and values.device == x.device
    return is_plain and fits and not is_stock and _may_add(x, len(skipped), index, method)


@rule(aten.index_put.default, params=_AXES, when=_accumulates_rows)
def index_put_row_sums(
    x: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
    *,
    method: str,
) -> Tensor:
    """The gradient of `x[index]`, as `index_add_row_sums`."""
    dim, index = len(indices) - 1, indices[-1]
    assert index is not None
    outer, inner = x.shape[:dim], x.shape[dim + 1 :]
    values = values.expand(*outer, *index.shape, *inner).reshape(*outer, index.numel(), *inner)
    index = torch.where(index < 0, index + x.shape[dim], index)
    return _added(x, dim, index.reshape(-1), values, method)
