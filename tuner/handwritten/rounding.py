"""Measuring how much of a kernel's result is rounding.

The baseline is launched on inputs a little above and a little below the real ones. The two true
changes cancel, so what is left of f(x + d) + f(x - d) - 2 f(x) is the rounding of three launches.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from tunesmith.workers.compare import Distance, relative_errors

_MOST_ELEMENTS = 1 << 21  # of an output, that are looked at
_FINE_STEP = 2.0**-13  # every float32 sum rounds anew, and its square is below their rounding
_COARSE_STEP = 2.0**-10  # enough for a cast to bfloat16; more would bend an exponent's result
_THREE_LAUNCHES = math.sqrt(1 + 1 + 2**2)
_JUMP = 16  # times what nine elements in ten stay under: the nudge has crossed a threshold
_OWN_ULPS = 0.1  # the typical error of rounding a result once
_PEERS = 3.0  # two launches that round independently are 1.4 times the rounding apart
# A running sum rounds far more than a tree does. It gets that room while the error stays tiny.
_OTHER_ORDER, _TINY = 128.0, 2.0**-15
_TAIL = 8.0  # the worst of millions of elements, over the typical one
# Each atomic addition rounds to the output's type, and the baseline may make just one.
_ADDITIONS_ULPS = 1.0
_MOST_FOR_ADDITIONS = 0.003  # results that are 1% apart are typically 0.004 to 0.005 apart


def nudge(values: Tensor, epsilon: float, seed: int, side: int) -> None:
    """The two sides of a seed are equally far from what it held. Whole numbers may be indices."""
    wanted = max(min(epsilon, _COARSE_STEP), min(math.sqrt(epsilon) / 4, _FINE_STEP))
    step = max(wanted, torch.finfo(values.dtype).eps)
    generator = torch.Generator(values.device).manual_seed(seed)
    for part in values.split(_MOST_ELEMENTS):
        change = (part * (1 + step) - part).nan_to_num_(0, 0, 0) * (part != part.round())
        signs = torch.empty_like(part).random_(2, generator=generator).mul_(2).sub_(1)
        part.copy_(torch.where(change == 0, part, part + side * signs * change))


def sample(output: Tensor) -> Tensor:
    return output.flatten()[:: output.numel() // _MOST_ELEMENTS | 1].clone()


class Rounding:
    """Of one output. It is given samples."""

    def __init__(self, result: Tensor, changed: Tensor) -> None:
        self._result, self._changed = result, changed
        self.count = max(1, int(changed.sum()))
        self._errors: list[Tensor] = []

    def add(self, above: Tensor, below: Tensor) -> None:
        result = self._result
        if not result.is_floating_point():
            return
        again = above.double() + below.double() - result.double()
        errors = relative_errors(again, result, result.dtype)[self._changed]
        self._errors.append(errors[errors.isfinite()] / _THREE_LAUNCHES)

    def allowance(self, ceiling: float, least_input: float, *, is_added_to: bool) -> Distance:
        """How far another configuration's may be. Rounding explains no more than `ceiling`."""
        if not self._result.is_floating_point():
            return Distance(0, 0)
        ulp = torch.finfo(self._result.dtype).eps
        measured = self._measured(ulp)
        # Unless its terms cancel to nothing, the nudge has changed it altogether, as in a sort.
        if measured.typical * _TAIL > ceiling and size([self._result]) > ceiling * least_input:
            measured = Distance(0, 0)
        own = max(measured.typical, _OWN_ULPS * ulp)
        factor = max(_PEERS + 2 / math.sqrt(self.count), min(_OTHER_ORDER, _TINY / own))
        typical = max(factor * own, is_added_to * min(_ADDITIONS_ULPS * ulp, _MOST_FOR_ADDITIONS))
        written = math.sqrt(self.count / max(1, len(self._result)))
        return Distance(max(factor * measured.worst, _TAIL * typical), typical * written)

    def _measured(self, ulp: float) -> Distance:
        if not sum(map(len, self._errors)):
            return Distance(0, 0)
        errors = torch.cat(self._errors)
        usual = float(errors.sort().values[int(0.9 * len(errors))])
        errors = errors[errors <= _JUMP * max(usual, _OWN_ULPS * ulp)]
        return Distance(float(errors.max()), float(errors.square().mean().sqrt()))


def size(tensors: Sequence[Tensor]) -> float:
    """The least of their mean magnitudes, but for zero."""
    means = [float(sample(each).double().abs().nanmean()) for each in tensors]
    return min((mean for mean in means if 0 < mean < math.inf), default=0.0)
