"""Loading a suite of operator workloads, at full size or reduced by one rule.

The rule halves a size, everywhere that it occurs in a workload's arguments, until the arguments
and the largest intermediate hold 8 million elements and a step takes half a GFLOP. It takes the
size that saves most of those that are only ever first in a shape (batches, rows). When they no
longer help, it takes the largest. A size that the function has built in is left alone.
"""

import importlib.util
import os
from functools import partial
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PEERS = ("eager", "default", "max-autotune", "tuned")
# So that tuning, like `tunesmith bench`, times no page faults.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}
MOST_ELEMENTS = 1 << 23
MOST_FLOPS = 1 << 29
LEAST_SAVING = 0.1  # of the cost; a halving that saves less only distorts the shape


class Suite:
    """A file with WORKLOADS. To be reduced, it must make its tensors with its `t` and `ids`."""

    def __init__(self, path, device):
        self._module = load(path, device)
        self._on_meta = load(path, "meta")
        self._sizes = {}
        self.names = list(self._module.WORKLOADS)

    def make(self, name, reduced, on_meta=False):
        module = self._on_meta if on_meta else self._module
        if not reduced:
            return module.WORKLOADS[name]()
        if name not in self._sizes:
            self._sizes[name] = self._reduced_sizes(name)
        return _resized(module, name, self._sizes[name])

    def _reduced_sizes(self, name):
        shapes = [argument.shape for argument in self._on_meta.WORKLOADS[name]()[1]]
        sizes = {size: size for shape in shapes for size in shape}
        inner = {size for shape in shapes for size in shape[1:]}
        while max(cost := self._cost(name, sizes)) > 1:
            costs = {
                size: sum(self._cost(name, {**sizes, size: now // 2}))
                for size, now in sizes.items()
                if now > 1
            }
            helpful = [size for size in costs if costs[size] <= (1 - LEAST_SAVING) * sum(cost)]
            if not helpful:
                break
            batches = [size for size in helpful if size not in inner]
            sizes[min(batches, key=costs.get) if batches else max(helpful, key=sizes.get)] //= 2
        return sizes

    def _cost(self, name, sizes):
        """Elements and FLOPs as shares of their limits; infinite if the function refuses."""
        function, arguments = _resized(self._on_meta, name, sizes)
        try:
            with FlopCounterMode(display=False) as flops, _Largest() as largest:
                function(*arguments)
        except (RuntimeError, ValueError):
            return float("inf"), float("inf")
        elements = largest.elements + sum(argument.numel() for argument in arguments)
        passes = 3 if any(argument.requires_grad for argument in arguments) else 1
        return elements / MOST_ELEMENTS, passes * flops.get_total_flops() / MOST_FLOPS


class _Largest(TorchFunctionMode):
    elements = 0

    def __torch_function__(self, op, types, args=(), kwargs=None):
        result = op(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.elements = max(self.elements, result.numel())
        return result


def load(path, device):
    spec = importlib.util.spec_from_file_location("suite", path)
    module = importlib.util.module_from_spec(spec)
    with mock.patch.dict(os.environ, WORKLOAD_DEVICE=device):
        spec.loader.exec_module(module)
    return module


def _resized(module, name, sizes):
    def make(maker, *numbers, **kind):
        return maker(*(sizes.get(number, number) for number in numbers), **kind)

    with mock.patch.multiple(module, t=partial(make, module.t), ids=partial(make, module.ids)):
        return module.WORKLOADS[name]()
