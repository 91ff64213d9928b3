"""What a buffer held when it was captured. It never enters the database."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tunesmith.graph.keeping import kept_copy
from tunesmith.graph.samples import REGULAR_FLOATS
from tunesmith.graph.spec import TensorSpec

# Of a floating-point buffer. Moving all of a large model's would take longer than tuning it.
_MOST_BYTES = 1 << 21
_LEAST_FACTOR = 0.75  # scaling down keeps signs, order and zeros, and overflows nothing
_JITTER = 0.1


@dataclass(frozen=True)
class Contents:
    """All of its bytes; or the first rows of a large floating-point one, which are repeated."""

    raw: Any  # a NumPy array, which pickles without a copy
    dtype: torch.dtype | None  # if it holds ordinary floating-point numbers
    is_whole: bool = False  # all of them: so they may be indices or a mask
    is_constant: bool = False

    @classmethod
    def of(cls, raw: Tensor, specs: Sequence[TensorSpec]) -> "Contents":
        dtype = specs[0].dtype
        if not dtype.is_floating_point or any(spec.dtype != dtype for spec in specs):
            return cls(_copied(raw), None)
        kept = _copied(raw[: _period(len(raw), specs[0])])
        if dtype not in REGULAR_FLOATS or not len(raw):
            return cls(kept, None)
        values = torch.from_numpy(kept).view(dtype)
        low, high = (float(end) for end in torch.aminmax(values))
        is_whole, is_constant = torch.equal(values, values.round()), low == high
        if is_whole and len(kept) < len(raw):
            low, high = (float(end) for end in torch.aminmax(raw.view(dtype)))
            is_constant = low == high
            kept = kept if is_constant else _copied(raw)
        return cls(kept, dtype, is_whole, is_constant and len(values) > 1)

    @property
    def is_zero(self) -> bool:
        return not self.raw.any()

    def fill(self, memory: Tensor, kept: Tensor, generator: torch.Generator) -> None:
        """`kept` is `raw` on the device."""
        if len(kept) == len(memory):
            memory.copy_(kept)
            return
        repeats, rest = divmod(len(memory), len(kept))
        rows = memory[: len(memory) - rest].view(repeats, -1).copy_(kept)
        memory[len(memory) - rest :].copy_(kept[:rest])
        if self.dtype and not (self.is_whole or self.is_constant):
            # Or a kernel that read the wrong repeat would pass.
            factors = _factors((repeats - 1, 1), generator)
            rows.view(self.dtype)[1:].mul_(factors.to(memory.device, self.dtype))

    def vary(self, memory: Tensor, generator: torch.Generator) -> None:
        """Give it other values of the same kind."""
        if self.dtype and not self.is_whole:
            memory.view(self.dtype).mul_(float(_factors((), generator)))

    def jitter(self, memory: Tensor, seed: int) -> None:
        """Zeros and ones would hide most wrong programs."""
        if self.dtype and self.is_constant:
            values = memory.view(self.dtype)
            generator = torch.Generator(memory.device).manual_seed(seed)
            noise = torch.empty_like(values).uniform_(0, _JITTER, generator=generator)
            values.add_(noise.mul_(torch.where(values == 0, 1, values)))


def _copied(raw: Tensor) -> Any:
    return kept_copy(raw).numpy()


def _factors(size: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return torch.empty(size, device="cpu").uniform_(_LEAST_FACTOR, 1, generator=generator)


def _period(nbytes: int, spec: TensorSpec) -> int:
    """A power of two of whole rows, so that chunks and heads keep their structure."""
    if nbytes <= _MOST_BYTES:
        return nbytes
    width = spec.dtype.itemsize
    row = max([width, *(s * width for s in spec.stride if s * width <= _MOST_BYTES)])
    return row << ((_MOST_BYTES // row).bit_length() - 1)
