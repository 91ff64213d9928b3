"""A case is a small program. The calls that it makes, forward and backward, are what is checked."""

import random
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.fx.node import map_aggregate

from tunesmith.compiler.opinfo import Call, watching_calls
from tunesmith.graph.spec import TensorSpec, storage_of
from tunesmith.workers.protocol import SpecialCase

# How torch refuses arguments.
REFUSALS = (RuntimeError, ValueError, IndexError, TypeError, AssertionError, ArithmeticError)
Alter = Callable[[Sequence[Tensor]], None]


@dataclass(frozen=True)
class Case:
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any] = field(default_factory=dict)

    @property
    def tensors(self) -> list[Tensor]:
        return tensors_in((self.args, self.kwargs))

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "Case":
        args, kwargs = map_tensors((tuple(self.args), self.kwargs), change)
        return replace(self, args=args, kwargs=kwargs)

    def calls(self, op: str, special: SpecialCase | None = None) -> list[Call]:
        """Its calls to `op`, forward or else backward; none if torch refuses the case."""
        found: list[Call] = []

        def keep(name: str, call: Call) -> None:
            if name == op and all(map(TensorSpec.of, tensors_in(call))):
                found.append(map_tensors(call, _copy))

        self._run(keep, special.alter if special else lambda _: None, until=found)
        return found

    def operators(self) -> set[str]:
        names: set[str] = set()
        self._run(lambda name, _: names.add(name), lambda _: None)
        return names

    def _run(self, watch: Callable[[str, Call], None], alter: Alter, until: Sized = ()) -> None:
        """The backward pass is left out once `until` holds something."""
        fresh = self.mapped(_copy)
        alter(fresh.tensors)
        if _would_fault(fresh):
            return None
        # Some arguments, such as running statistics, may not require gradients.
        floats = [tensor for tensor in fresh.tensors if tensor.is_floating_point()]
        for leaves in (floats, floats[:1], []):
            for position, tensor in enumerate(floats):
                tensor.requires_grad_(position < len(leaves))
            with suppress(*REFUSALS), torch.enable_grad(), watching_calls(watch):
                return _step(fresh, leaves, alter, until)
        return None


Generator = Callable[[random.Random], Iterator[Case]]


def _step(case: Case, leaves: list[Tensor], alter: Alter, until: Sized) -> None:
    results = tensors_in(case.function(*case.args, **case.kwargs))
    roots = [result for result in results if result.requires_grad]
    if roots and not until:
        tangents = [torch.randn_like(root) for root in roots]
        alter(tangents)
        torch.autograd.grad(roots, leaves, tangents, allow_unused=True)


def _would_fault(case: Case) -> bool:
    """A CPU refuses an index that is out of range. On a GPU it fails every later call too."""
    if all(tensor.is_cpu or tensor.is_floating_point() for tensor in case.tensors):
        return False
    on_cpu = case.mapped(lambda tensor: tensor.to("cpu", copy=True))
    try:
        on_cpu.function(*on_cpu.args, **on_cpu.kwargs)
    except REFUSALS as error:
        return not isinstance(error, NotImplementedError)  # as an operator for GPUs alone is
    return False


def _copy(tensor: Tensor) -> Tensor:
    spec = TensorSpec.of(tensor)
    if spec is None:
        return tensor.detach()
    return storage_of(tensor).clone().as_strided(spec.size, spec.stride)


def map_tensors(value: Any, change: Callable[[Tensor], Any]) -> Any:
    return map_aggregate(value, lambda item: change(item) if isinstance(item, Tensor) else item)


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, dict):
        return tensors_in(list(value.values()))
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []
