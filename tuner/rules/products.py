"""Matrix products, with or without a bias, reshaped into ones that a BLAS library is good at."""

from typing import Any

import torch
from torch import Tensor

from tunesmith.compiler.primitives import stored
from tunesmith.rules.precision import are_plain_floats, widened
from tunesmith.rules.registry import rule

aten = torch.ops.aten

BIASED = (aten.addmm.default, aten.baddbmm.default)
PRODUCTS = (aten.mm.default, aten.bmm.default, *BIASED)
ALIGNMENT = 16  # bytes; with rows aligned to less, cuBLAS takes kernels several times slower

_TILE = 128
_MOST_TILES = 4 * 132  # four waves on an H100; more parts than that only add traffic
_SHALLOWEST_PART = 256  # under this, the partial sums cost as much as the operands
_LEAST_WORK = 2**22  # multiply-adds; a smaller product takes less time than a copy's launch
_SKINNY = 64
_LEAST_REUSE = 256  # reads of each element, to pay for copying it


def product(*operands: Tensor, **scales: Any) -> Tensor:
    """Whichever of mm, bmm, addmm and baddbmm takes these arguments."""
    op = PRODUCTS[2 * (len(operands) - 2) + operands[-1].dim() - 2]
    result: Tensor = op(*operands, **scales)
    return result


def wide_product(a: Tensor, b: Tensor) -> Tensor:
    """A product whose sums are not rounded to half precision."""
    if a.itemsize >= 4 or not a.is_cuda:
        return product(widened(a), widened(b))
    result: Tensor = (aten.mm if a.dim() == 2 else aten.bmm).dtype(a, b, torch.float32)
    return result


def with_bias(
    total: Tensor, bias: Tensor | None = None, *, beta: Any = 1, alpha: Any = 1
) -> Tensor:
    total = total if alpha == 1 else total.mul(alpha)
    if bias is None or beta == 0:  # whose NaNs then do not count
        return total
    return total - widened(bias).mul(-beta)  # Inductor would make a sum into addmm again


def is_plain_product(*operands: Tensor, beta: Any = 1, alpha: Any = 1) -> bool:
    """With alpha 0, a library may or may not pass on the NaNs of the product."""
    return are_plain_floats(*operands) and alpha != 0


def _sizes(a: Tensor, b: Tensor) -> tuple[int, int, int, int]:
    return a.shape[0] if a.dim() == 3 else 1, a.shape[-2], a.shape[-1], b.shape[-1]


def _is_large(a: Tensor, b: Tensor) -> bool:
    return a.numel() * b.shape[-1] >= _LEAST_WORK


def _is_by_columns(matrix: Tensor) -> bool:
    return matrix.stride(-2) == 1 and matrix.stride(-1) != 1


def _is_deep(*operands: Tensor, splits: int, **scales: Any) -> bool:
    """Floats, with parts at least 256 deep and too few tiles for the device; no half on a CPU."""
    a, b = operands[-2:]
    batch, rows, depth, columns = _sizes(a, b)
    tiles = batch * -(-rows // _TILE) * -(-columns // _TILE)
    is_idle = tiles * splits <= _MOST_TILES if a.is_cuda else tiles == 1 and a.itemsize >= 4
    return (
        is_plain_product(*operands, **scales)
        and is_idle
        and min(rows, columns) > 1
        and depth >= max(splits, 4) * _SHALLOWEST_PART
    )


@rule(*PRODUCTS, params={"splits": (2, 4, 8, 16, 64, 256)}, when=_is_deep)
def split_depth(*operands: Tensor, splits: int, **scales: Any) -> Tensor:
    """Split-K: a batch of products over parts of the shared dimension, summed in float32."""
    *bias, a, b = operands
    step = ALIGNMENT // a.itemsize
    part = a.shape[-1] // (splits * step) * step
    whole = part * splits
    left = a[..., :whole].unflatten(-1, (splits, part)).movedim(-2, -3)
    right = b[..., :whole, :].unflatten(-2, (splits, part))
    parts = wide_product(left.flatten(0, -3), right.flatten(0, -3))
    total = parts.unflatten(0, left.shape[:-2]).sum(-3)
    if whole < a.shape[-1]:
        total = with_bias(wide_product(a[..., whole:], b[..., whole:, :]), total)
    return with_bias(total, *bias, **scales).to(a.dtype)


def _spare(a: Tensor, b: Tensor, multiple: int) -> tuple[int, ...]:
    """What to add to the rows, depth and columns. Only sizes that are strides matter."""
    are_strides = (_is_by_columns(a), not _is_by_columns(a) or _is_by_columns(b), True)
    return tuple(
        -size % multiple if is_stride and size > 1 and size * a.itemsize % ALIGNMENT else 0
        for size, is_stride in zip(_sizes(a, b)[1:], are_strides, strict=True)
    )


def _padded(matrix: Tensor, rows: int, columns: int) -> Tensor:
    if not rows and not columns:
        return matrix
    # In its own layout, so that one copy serves a product and those of its gradients.
    if _is_by_columns(matrix):
        return _padded(matrix.mT, columns, rows).mT
    result: Tensor = aten.constant_pad_nd(matrix, [0, columns, 0, rows])
    return result


def _is_unaligned(*operands: Tensor, multiple: int, **scales: Any) -> bool:
    """Large products of floats, with rows that are not a multiple of 16 bytes long."""
    a, b = operands[-2:]
    if not is_plain_product(*operands, **scales) or not _is_large(a, b):
        return False
    spare = _spare(a, b, multiple)
    # A coarser multiple must differ from the finest, and waste at most an eighth.
    is_cheap = all(8 * extra <= size for extra, size in zip(spare, _sizes(a, b)[1:], strict=True))
    return any(spare) and (multiple == 8 or (a.is_cuda and is_cheap and spare != _spare(a, b, 8)))


@rule(*PRODUCTS, params={"multiple": (8, 64)}, when=_is_unaligned)
def padded_product(*operands: Tensor, multiple: int, **scales: Any) -> Tensor:
    """Pads unaligned sizes with zeros, and cuts the result back."""
    *biases, a, b = operands
    rows, depth, columns = _spare(a, b, multiple)
    for index, bias in enumerate(biases):
        wanted = zip(reversed(bias.shape), (columns, rows), strict=False)
        pads = [pad for size, extra in wanted for pad in (0, extra if size > 1 else 0)]
        biases[index] = aten.constant_pad_nd(bias, pads) if any(pads) else bias
    result = product(*biases, _padded(a, rows, depth), _padded(b, depth, columns), **scales)
    return result[..., : a.shape[-2], : b.shape[-1]]


def _is_skinny(*operands: Tensor, **scales: Any) -> bool:
    """Large products of floats, whose result has a side of 2 to 64 and one 4 times as long."""
    a, b = operands[-2:]
    short, long = sorted((a.shape[-2], b.shape[-1]))
    is_skinny = 1 < short <= _SKINNY and long >= 4 * short
    return is_plain_product(*operands, **scales) and _is_large(a, b) and is_skinny


@rule(*PRODUCTS, when=_is_skinny)
def swapped_operands(*operands: Tensor, **scales: Any) -> Tensor:
    """Computes the transpose of the result, for which the library has other kernels."""
    *biases, a, b = operands
    return product(*(torch.atleast_2d(bias).mT for bias in biases), b.mT, a.mT, **scales).mT


def _is_worth_a_copy(*operands: Tensor, operand: str, **scales: Any) -> bool:
    """Large products of floats that read the operand 256 times, where its layout can matter."""
    a, b = operands[-2:]
    copied, other = (a, b.mT) if operand == "left" else (b.mT, a)  # each with its depth last
    # TF32 tensor cores take operands only with the depth innermost.
    gains_depth = a.dtype == torch.float32 and _is_by_columns(copied)
    return (
        is_plain_product(*operands, **scales)
        and _is_large(a, b)
        and min(copied.shape[-2:]) > 1
        and other.shape[-2] >= _LEAST_REUSE
        and (gains_depth or copied.shape[-2] <= _SKINNY)
    )


@rule(*PRODUCTS, params={"operand": ("left", "right")}, when=_is_worth_a_copy)
def relaid_operand(*operands: Tensor, operand: str, **scales: Any) -> Tensor:
    """Copies one operand from rows into columns, or from columns into rows."""
    *biases, a, b = operands

    def relaid(matrix: Tensor) -> Tensor:
        return stored(matrix) if _is_by_columns(matrix) else stored(matrix.mT).mT

    pair = (relaid(a), b) if operand == "left" else (a, relaid(b))
    return product(*biases, *pair, **scales)
