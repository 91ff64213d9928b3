"""All that a worker needs to make a captured launch again, but for its tensors' values."""

import functools
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from tunesmith.compiler.triton_launch import Gpu, with_tensors
from tunesmith.handwritten.configs import Codec
from tunesmith.handwritten.layout import Buffer, Slot, View
from tunesmith.target import Target
from tunesmith.workers.errors import TrialError, describe

CANNOT_REBUILD = "workers cannot rebuild it"


@dataclass(frozen=True)
class Call:
    args: Sequence[Any]  # with a slot for each tensor
    kwargs: Mapping[str, Any]  # the grid among them
    codec: Codec
    reference: Callable[..., Any] | None

    def holding(self, tensors: Sequence[Tensor]) -> tuple[list[Any], dict[str, Any]]:
        def filled(value: Any) -> Any:
            return with_tensors(value, lambda slot: tensors[slot.index], Slot)

        return [*map(filled, self.args)], {name: filled(v) for name, v in self.kwargs.items()}


@dataclass(frozen=True)
class Recipe:
    """The two pickles come from the script's process by way of the job, never from a database."""

    shipped_kernel: bytes
    shipped_call: bytes
    buffers: Sequence[Buffer]
    views: Sequence[View]
    target: Target
    gpu: Gpu | None  # None under the interpreter
    specialisation: str  # equal for launches that can run each other's binaries

    @property
    def kernel(self) -> Any:
        """What the autotuner wraps."""
        return rebuilt(self.shipped_kernel)

    @property
    def call(self) -> Call:
        call: Call = rebuilt(self.shipped_call)
        return call

    def tensors(self, buffers: Sequence[Tensor]) -> list[Tensor]:
        return [view.tensor(buffers) for view in self.views]


@functools.lru_cache(maxsize=64)  # a kernel keeps its hash and its loaded binaries
def rebuilt(shipped: bytes) -> Any:
    try:
        return pickle.loads(shipped)
    except Exception as error:
        raise TrialError(
            "failed",
            f"{CANNOT_REBUILD} ({describe(error)}). Install what its grid, hooks and heuristics "
            "use on every worker, or give them plain values",
        ) from None
