"""Padding without a mask, which keeps a CPU's loops in whole vectors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tunesmith.rules.precision import are_plain_floats
from tunesmith.rules.registry import rule

aten = torch.ops.aten

_SHORTEST_ROW = 16  # shorter rows are not vectorised either way


def _pads_rows_on_cpu(x: Tensor, pad: Sequence[int], value: float = 0) -> bool:
    """Floats on a CPU, padded along memory, in rows of 16 or more, and nowhere cropped."""
    if not (x.is_cpu and are_plain_floats(x) and any(pad[:2]) and min(pad) >= 0):
        return False
    return x.stride(-1) == 1 and x.shape[-1] >= _SHORTEST_ROW


@rule(aten.constant_pad_nd.default, when=_pads_rows_on_cpu)
def joined_padding(x: Tensor, pad: Sequence[int], value: float = 0) -> Tensor:
    """The tensor between two constants, each written straight into its part of the result."""
    before, after = (x.new_full((*x.shape[:-1], width), value) for width in pad[:2])
    rows = torch.cat([part for part in (before, x, after) if part.shape[-1]], -1)
    return torch.constant_pad_nd(rows, [0, 0, *pad[2:]], value) if any(pad[2:]) else rows
