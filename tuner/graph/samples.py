"""What is remembered of a tensor, so that a worker can make one like it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tunesmith.devices import HOST, is_accelerator
from tunesmith.graph.keeping import kept_copy, require_room
from tunesmith.graph.spec import TensorSpec

REGULAR_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_STATISTICS_FROM = 1 << 18  # elements; plenty for a mean and a spread


@dataclass(frozen=True)
class Kept:
    """Indices, lengths and masks: other values would mean another program, or a crash."""

    values: Tensor

    def make(self, spec: TensorSpec, generator: torch.Generator) -> Tensor:
        return spec.holding(self.values)

    def __reduce__(self) -> tuple[Any, ...]:
        # As bytes: torch pickles unsigned and 8-bit floating types, but cannot load them again.
        raw = self.values.flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)
        return _kept_from_bytes, (raw, self.values.dtype, tuple(self.values.shape))


def _kept_from_bytes(raw: Tensor, dtype: torch.dtype, size: tuple[int, ...]) -> Kept:
    return Kept(raw.view(dtype).reshape(size) if raw.numel() else torch.empty(size, dtype=dtype))


@dataclass(frozen=True)
class Remade:
    mean: float = 0.0
    spread: float = 1.0
    low: float = -4.0
    high: float = 4.0

    def make(self, spec: TensorSpec, generator: torch.Generator) -> Tensor:
        wide = torch.float64 if spec.dtype == torch.float64 else torch.float32
        storage = torch.randn(spec.span, dtype=wide, device=generator.device, generator=generator)
        storage.mul_(self.spread).add_(self.mean)
        # Reflected at the ends: clamping alone would pile up ties there.
        storage.sub_(self.low).abs_().add_(self.low - self.high).abs_().neg_().add_(self.high)
        storage.clamp_(self.low, self.high)
        return storage.to(spec.device, spec.dtype).as_strided(spec.size, spec.stride)


Sample = Kept | Remade


def sample_of(tensor: Tensor) -> Sample:
    tensor = tensor.detach()
    if tensor.dtype in REGULAR_FLOATS and tensor.numel() > 1 and (remade := _summary(tensor)):
        return remade
    return Kept(kept_copy(tensor))


def require_room_for(values: Iterable[Any]) -> None:
    """For the samples of those that will surely be kept. Raises TooMuchToKeep."""
    require_room(*(v for v in values if isinstance(v, Tensor) and v.dtype not in REGULAR_FLOATS))


def _summary(tensor: Tensor) -> Remade | None:
    """None for a mask, or for whole numbers that are stored as floats."""
    low, high = (float(end) for end in torch.aminmax(tensor))
    huge = torch.finfo(tensor.dtype).max / 4
    if not -huge < low <= high < huge:
        return None
    if low == high:
        # Zeros and ones would hide most wrong programs. Away from zero keeps the sign.
        step = 0.1 * (low or 1)
        return Remade(low + step, abs(step) / 2, *sorted((low, low + 2 * step)))
    flat = tensor.flatten()
    some = flat[:: (flat.numel() // _STATISTICS_FROM) | 1].double()
    if bool((some == some.round()).all()) and bool((flat == flat.round()).all()):
        return None
    spread = float(some.std()) or (high - low) / 4
    return Remade(float(some.mean()), spread, low, high)


def make_inputs(specs: Sequence[TensorSpec], samples: Sequence[Sample], seed: int) -> list[Tensor]:
    device = next((spec.device for spec in specs if is_accelerator(spec.device)), HOST)
    generator = torch.Generator(device).manual_seed(seed)
    return [sample.make(spec, generator) for spec, sample in zip(specs, samples, strict=True)]
