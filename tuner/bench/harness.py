"""Calling a suite's functions as the workers call programs: from tensors to tensors."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from tunesmith.bench.cases import Shape
from tunesmith.bench.suite import BACKWARD, Benchmark, Function
from tunesmith.devices import device_type, is_accelerator
from tunesmith.workers.errors import TrialError
from tunesmith.workers.protocol import Program

_NO_GRADIENT = "no result of its function depends on a floating-point input"
_NOT_ON_GPU = "none of its tensors is on the GPU: make them there, or use --device cpu"


class Harness:
    """Its inputs are the tensors among the arguments, then a gradient for each result with one."""

    def __init__(self, benchmark: Benchmark, shape: Shape, direction: str, device: str) -> None:
        self._make = partial(shape.arguments, benchmark, device)
        self._device, self._is_backward = device, direction == BACKWARD
        leaves, self._tree = tree_flatten(self._make(0))
        self._places = [at for at, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
        self._others = [None if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        tensors = [leaves[at] for at in self._places]
        marked = [at for at, each in enumerate(tensors) if each.requires_grad]
        floats = [at for at, each in enumerate(tensors) if each.is_floating_point()]
        self._trained = (marked or floats) if self._is_backward else []
        random_state = device_type(device).random_state
        before = random_state()
        args, kwargs, trained = self._bound(tensors)
        with torch.set_grad_enabled(self._is_backward):
            results = _tensors(benchmark.function(*args, **kwargs))
        if not torch.equal(before, random_state()):
            raise TrialError("inconclusive", "its function draws random numbers: pass them in")
        if not results:
            raise TrialError("inconclusive", "its function returns no tensor to check")
        if is_accelerator(device) and device not in {t.device.type for t in (*tensors, *results)}:
            raise TrialError("inconclusive", _NOT_ON_GPU)
        self._roots = {
            at: (result.shape, result.dtype, result.device)
            for at, result in enumerate(results)
            if self._is_backward and result.requires_grad
        }
        # Compiled code computes their gradients, asked or not, so every provider must.
        self._weights = _weights([results[at] for at in self._roots], trained)
        if self._is_backward and not (self._roots and (trained or self._weights)):
            raise TrialError("inconclusive", _NO_GRADIENT)

    def inputs(self, seed: int) -> list[Tensor]:
        tensors = [each.detach() for each in _tensors(self._make(seed))]
        generator = torch.Generator(self._device).manual_seed(seed + 1)
        return tensors + [
            torch.randn(size, generator=generator, device=self._device).to(device, dtype)
            for size, dtype, device in self._roots.values()
        ]

    def checked(self, function: Function) -> Program:
        """It gives the results, and then the gradients of arguments and of weights."""
        return lambda inputs: [each.detach() for each in _tensors(self._call(function, inputs)())]

    def timed(self, function: Function) -> Program:
        """Arguments are put together once, since that takes longer than a small kernel."""
        latest: list[Any] = [None, None]

        def program(inputs: Sequence[Tensor]) -> Sequence[Tensor]:
            if inputs is not latest[0]:
                latest[:] = inputs, self._call(function, inputs)
            latest[1]()
            return ()

        return program

    def _call(self, function: Function, inputs: Sequence[Tensor]) -> Callable[[], Any]:
        args, kwargs, trained = self._bound(inputs)
        trained, tangents = trained + self._weights, inputs[len(self._places) :]

        def forward() -> Any:
            with torch.no_grad():
                return function(*args, **kwargs)

        def both() -> Any:
            results = _tensors(function(*args, **kwargs))
            roots = [results[at] for at in self._roots]
            return results, torch.autograd.grad(roots, trained, tangents, materialize_grads=True)

        return both if self._is_backward else forward

    def _bound(self, inputs: Sequence[Tensor]) -> tuple[Any, Any, list[Tensor]]:
        tensors, leaves = list(inputs), list(self._others)
        for at in range(len(self._places)):
            if at in self._trained or tensors[at].requires_grad:
                tensors[at] = tensors[at].detach().requires_grad_(at in self._trained)
            leaves[self._places[at]] = tensors[at]
        args, kwargs = tree_unflatten(leaves, self._tree)
        return args, kwargs, [tensors[at] for at in self._trained]


def _weights(results: Sequence[Tensor], arguments: Sequence[Tensor]) -> list[Tensor]:
    """The other tensors that their gradients reach: a module's parameters, or a closure's."""
    waiting = [get_gradient_edge(result).node for result in results]
    seen = {get_gradient_edge(argument).node for argument in arguments}
    weights = []
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += [source for source, _ in node.next_functions if source]
            if isinstance(weight := getattr(node, "variable", None), Tensor):
                weights.append(weight)
    return weights


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]
