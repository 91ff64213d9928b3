"""Matrix products too small or too thin to keep a BLAS kernel busy."""

import torch
from torch import Tensor

from tunesmith.rules.precision import are_plain_floats, widened
from tunesmith.rules.registry import rule

aten = torch.ops.aten

_SMALL = 32  # beyond this, tiles reuse enough of their operands for the library to win
_THIN = 4


# Floats, with two of M, K and N at most 32, or one at most 4.
def _is_small(a: Tensor, b: Tensor) -> bool:
    rows, depth, columns = a.shape[-2], a.shape[-1], b.shape[-1]
    two_are_small = sorted((rows, depth, columns))[1] <= _SMALL
    return are_plain_floats(a, b) and (two_are_small or min(rows, depth, columns) <= _THIN)


# Multiplies by broadcasting and sums, in generated code.
@rule(aten.mm.default, aten.bmm.default, when=_is_small)
def multiply_and_sum(a: Tensor, b: Tensor) -> Tensor:
    return (widened(a).unsqueeze(-1) * widened(b).unsqueeze(-3)).sum(-2).to(a.dtype)
