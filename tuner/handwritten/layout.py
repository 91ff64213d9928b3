"""Where a launch's tensors lie in memory, so that a worker can lay them out between guards."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from tunesmith.graph.spec import TensorSpec

_ALIGNMENT = 256  # bytes, as an allocator gives; Triton specialises on 16
# A write that runs over a tensor's end lands within about a tile's rows of it.
_LEAST_GUARD, _MOST_GUARD = 1 << 16, 1 << 22


@dataclass(frozen=True)
class Buffer:
    """Memory that one or more arguments span. Those that overlap share it."""

    nbytes: int
    misalignment: int

    @property
    def _guard(self) -> int:
        wanted = min(max(self.nbytes, _LEAST_GUARD), _MOST_GUARD)
        return wanted - wanted % _ALIGNMENT

    @property
    def start(self) -> int:
        return self._guard + self.misalignment

    @property
    def inside(self) -> slice:
        return slice(self.start, self.start + self.nbytes)

    def empty(self, device: str) -> Tensor:
        end = self.start + self.nbytes + self._guard
        return torch.empty(end + -end % _ALIGNMENT, dtype=torch.uint8, device=device)


@dataclass(frozen=True)
class View:
    """One tensor among a launch's arguments."""

    argument: str
    buffer: int
    offset: int  # bytes, from the start of the buffer's first guard
    spec: TensorSpec

    def tensor(self, buffers: Sequence[Tensor]) -> Tensor:
        spec = self.spec
        typed = buffers[self.buffer].view(spec.dtype)
        return typed.as_strided(spec.size, spec.stride, self.offset // spec.dtype.itemsize)

    def bytes_in(self, memory: Tensor) -> Tensor:
        """Its elements' bytes, along one more dimension, in anything shaped like its buffer."""
        width = self.spec.dtype.itemsize
        strides = [stride * width for stride in self.spec.stride]
        return memory.as_strided([*self.spec.size, width], [*strides, 1], self.offset)


@dataclass(frozen=True)
class Slot:
    """Stands for a view in a launch's arguments."""

    index: int


def laid_out(
    tensors: Sequence[tuple[str, Tensor]],
) -> tuple[list[Buffer], list[View], list[Tensor]]:
    """The buffers, a view for each tensor, and the program's own bytes of each buffer."""
    specs = [_spec(name, tensor) for name, tensor in tensors]
    firsts = [int(tensor.storage_offset()) * tensor.itemsize for _, tensor in tensors]
    storages = [tensor.untyped_storage() for _, tensor in tensors]
    groups: list[list[int]] = []
    ends: list[int] = []
    for at in sorted(range(len(tensors)), key=lambda at: (storages[at].data_ptr(), firsts[at])):
        is_shared = groups and storages[groups[-1][0]].data_ptr() == storages[at].data_ptr()
        if not (is_shared and firsts[at] < ends[-1]):
            groups.append([])
            ends.append(0)
        groups[-1].append(at)
        ends[-1] = max(ends[-1], firsts[at] + specs[at].span * specs[at].dtype.itemsize)
    buffers, views, contents = [], {}, []
    # In the order of the arguments, since addresses differ from run to run.
    for number, (group, end) in enumerate(sorted(zip(groups, ends, strict=True), key=_first)):
        storage, first = storages[group[0]], firsts[group[0]]
        buffers.append(buffer := Buffer(end - first, (storage.data_ptr() + first) % _ALIGNMENT))
        raw = torch.empty(0, dtype=torch.uint8, device=storage.device)
        contents.append(raw.set_(storage, first, [end - first], [1]) if end > first else raw)
        for at in group:
            views[at] = View(tensors[at][0], number, buffer.start + firsts[at] - first, specs[at])
    return buffers, [views[at] for at in range(len(tensors))], contents


def _first(group: tuple[list[int], int]) -> int:
    return min(group[0])


def _spec(name: str, tensor: Tensor) -> TensorSpec:
    if (spec := TensorSpec.of(tensor)) is None:
        raise TypeError(f"its argument {name} is not a strided tensor of real numbers")
    return spec
