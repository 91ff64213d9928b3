"""Tensors without their values, and operator arguments as plain data."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import torch

from tunesmith.graph.symbolic import known


@dataclass(frozen=True)
class TensorSpec:
    dtype: torch.dtype
    device: str
    size: tuple[int, ...]
    stride: tuple[int, ...]

    @classmethod
    def of(cls, value: object) -> "TensorSpec | None":
        """None unless it is a strided tensor of real numbers whose sizes are known."""
        if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
            return None
        if value.is_nested or value.is_complex():
            return None
        size, stride = tuple(map(known, value.size())), tuple(map(known, value.stride()))
        if not all(isinstance(number, int) for number in size + stride):
            return None
        return cls(value.dtype, value.device.type, size, stride)

    @property
    def numel(self) -> int:
        return math.prod(self.size)

    @property
    def span(self) -> int:
        """Elements of storage from the first to the last."""
        steps = zip(self.size, self.stride, strict=True)
        return 1 + sum((size - 1) * stride for size, stride in steps) if self.numel else 0

    def mapped(self, change: Callable[[int], Any]) -> "TensorSpec":
        size, stride = (tuple(map(change, numbers)) for numbers in (self.size, self.stride))
        return replace(self, size=size, stride=stride)

    def empty(self, device: str | None = None) -> torch.Tensor:
        return torch.empty_strided(
            self.size, self.stride, dtype=self.dtype, device=device or self.device
        )

    def holding(self, values: torch.Tensor) -> torch.Tensor:
        """A new tensor of this layout and type with these values."""
        tensor = self.empty()
        # A broadcast dimension has one place in memory, which may be written only once.
        once = tuple(slice(0, 1 if stride == 0 else None) for stride in self.stride)
        tensor[once].copy_(values[once])
        return tensor

    def to_json(self) -> list[Any]:
        # The stride of a dimension of size 1 is arbitrary, and differs between equal programs.
        strides = [0 if n == 1 else step for n, step in zip(self.size, self.stride, strict=True)]
        return [str(self.dtype), self.device, self.size, strides]

    def __str__(self) -> str:
        name = re.sub(r"^torch\.(b?f|u?i)(?:loat|nt)", r"\1", str(self.dtype))
        return f"{name.removeprefix('torch.')}[{','.join(map(str, self.size))}]"


def storage_of(tensor: torch.Tensor) -> torch.Tensor:
    """Its memory as one row, which can be written even where its elements overlap."""
    spec = TensorSpec.of(tensor)
    assert spec
    return tensor.detach().as_strided([spec.span], [1])


def coarsest_epsilon(specs: Iterable[TensorSpec]) -> float:
    floats = {spec.dtype for spec in specs if spec.dtype.is_floating_point}
    return max((torch.finfo(dtype).eps for dtype in floats), default=0.0)


def plain(value: Any) -> Any:
    """An operator's argument as JSON."""
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, torch.device):
        return {"device": value.type}
    if isinstance(value, float | torch.dtype | torch.layout | torch.memory_format):
        return {type(value).__name__: str(value)}
    if hasattr(value, "to_json"):
        return value.to_json()
    raise TypeError(f"an argument of type {type(value).__name__} is not plain data")
