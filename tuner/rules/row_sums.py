"""Ways to sum the values that share an index, other than atomic adds into a zeroed table."""

import torch
from torch import Tensor

from tunesmith.compiler.layouts import hint
from tunesmith.rules.blocks import total

aten = torch.ops.aten

METHODS = ("direct", "compact", "masked", "8_copies", "64_copies")
_FEW_ROWS = 32  # masked sums read the values once for each row
_FEW_COUNTERS = 512  # or, where each value is one number, only the cache
_BLOCK = 256  # tokens; Inductor does not split a masked sum by itself
_CONTENDED = 8  # adds to one address of one copy


def _copies(method: str) -> int:
    return int(method.removesuffix("_copies"))


def may_gain(method: str, rows: int, tokens: int, like: Tensor) -> bool:
    """Has `method` a chance, for values of the rank of `like`?"""
    rows, tokens = hint(rows), hint(tokens)
    if tokens == 0:
        return False
    if method == "masked":
        return rows <= min(tokens, _FEW_ROWS if like.dim() > 1 else _FEW_COUNTERS)
    if torch.are_deterministic_algorithms_enabled():
        return False  # the others add atomically, in any order
    if method == "compact":
        return rows > tokens and like.dim() > 1
    return method == "direct" or tokens >= _CONTENDED * _copies(method) * rows


def row_sums(method: str, rows: int, index: Tensor, values: Tensor) -> Tensor:
    """For each of `rows`, the sum of the slices of `values` whose entry of `index` names it."""
    if method == "masked":
        return _masked(rows, index, values)
    if method == "compact":
        return _compact(rows, index, values)
    return _replicated(rows, index, values, _copies(method))


def _per_row(flags: Tensor, values: Tensor) -> Tensor:
    return flags.reshape(*flags.shape, *[1] * (values.dim() - 1))


def _masked(rows: int, index: Tensor, values: Tensor) -> Tensor:
    """Not a product with a one-hot matrix, which would spread a NaN to every row."""
    is_named = index[:, None] == torch.arange(rows, device=index.device)
    terms = torch.where(_per_row(is_named, values), values[:, None], 0).contiguous()
    return total(terms, [0], _BLOCK).squeeze(0)


def _compact(rows: int, index: Tensor, values: Tensor) -> Tensor:
    """Each row that is named borrows the slot of one of its tokens. Which one does not matter."""
    tokens = torch.arange(index.shape[0], device=index.device, dtype=torch.int32)
    slots = tokens.new_full((rows,), -1).index_put((index,), tokens)
    shared = aten._unsafe_index(slots, [index])
    sums = aten._unsafe_index_put(values.new_zeros(values.shape), [shared], values, True)
    is_named = _per_row(slots >= 0, values)
    table: Tensor = aten._unsafe_masked_index(sums, is_named, [slots.clamp(min=0)], 0)
    return table


def _replicated(rows: int, index: Tensor, values: Tensor, copies: int) -> Tensor:
    """Neighbouring tokens add to different copies of the table."""
    copy = torch.arange(index.shape[0], device=index.device) % copies
    tables = values.new_zeros((copies, rows, *values.shape[1:]))
    return tables.index_put((copy, index.long()), values, accumulate=True).sum(0)
