"""An autotuned kernel's call while torch traces it.

Dynamo's graph stays stock's, since it is the key of the graph's own plan. Its node is only marked,
and `kernel_graphs` acts on the mark when the graph reaches Inductor.
"""

import copy
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import triton
from torch._higher_order_ops import triton_kernel_wrap
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from triton.runtime import Autotuner

from tunesmith.compiler import autotuners, hook, traced_values
from tunesmith.compiler.traced_values import Deferred, Leaf, as_traced, deferred, hinted
from tunesmith.compiler.triton_source import copy_of, is_jit, layers

MARK = "tunesmith_kernel"  # in a node's meta; a number, as torch copies and pickles that
# Set where torch caches nothing that depends on what a `triton_op` launches.
may_choose_in_operators: ContextVar[bool] = ContextVar("choosing_in_operators", default=False)
_OPTIONS = ("num_warps", "num_stages", "num_ctas")
_numbers = itertools.count()


@dataclass(frozen=True)
class Marked:
    autotuner: Any
    grid: Deferred
    chosen: Any = None  # an autotuner with only the stored configuration
    chosen_grid: tuple[Any, ...] = ()


marked: dict[int, Marked] = {}


class TracedCall:
    def __init__(self, variable: Any, args: Sequence[Any], kwargs: Mapping[str, Any], tx: Any):
        self._variable, self._autotuner, self._tx = variable, variable.kernel, tx
        self._args, self._kwargs = list(args), dict(kwargs)

    def trace(self, stock: Callable[[Any], Any]) -> Any:
        config = None
        if self._tx is None and may_choose_in_operators.get():
            with suppress(Exception):  # torch has changed, and the kernel stays stock's
                config = self._stored()
        if config is None and hasattr(self._autotuner, "declared"):
            _, config = next(self._autotuner.defaults(self._named(as_traced)))
        result = stock(self._holding(config) if config else self._variable)
        if self._tx is not None and hook.in_force and not self._kwargs.keys() & set(_OPTIONS):
            with suppress(Exception):
                self._mark()
        return result

    def _holding(self, config: Any) -> Any:
        variable = copy.copy(self._variable)
        variable.kernel = _with_only(config, self._autotuner.fn)
        variable.kernel_idx = triton_kernel_wrap.kernel_side_table.add_kernel(variable.kernel)
        return variable

    def _values(self, leaf: Leaf) -> tuple[list[Any], dict[str, Any]]:
        def value(variable: Any) -> Any:
            return deferred(variable.realize() if self._tx else variable, self._tx)(leaf)

        return [*map(value, self._args)], {name: value(v) for name, v in self._kwargs.items()}

    def _named(self, leaf: Leaf) -> dict[str, Any]:
        args, kwargs = self._values(leaf)
        return dict(zip(self._autotuner.arg_names, args, strict=False), **kwargs)

    def _stored(self) -> Any:
        choose = getattr(hook.kernels_of(hook.in_force), "traced_choice", None)
        if choose is None:
            return None
        args, kwargs = self._values(hinted)
        grid = deferred(self._variable.grid, self._tx)(as_traced)
        traced = self._named(as_traced)
        is_dynamic = traced_values.is_dynamic((grid, *traced.values()))
        launch = {**kwargs, "grid": grid, "warmup": False}
        return choose(self._autotuner, args, launch, traced if is_dynamic else None)

    def _mark(self) -> None:
        nodes = reversed(self._tx.output.current_tracer.graph.nodes)
        node = next(
            n for n in nodes if n.target is triton_kernel_wrap.triton_kernel_wrapper_mutation
        )
        grid = deferred(self._variable.grid, self._tx)
        if not self._agrees_with_dynamo(grid, node):
            return
        mark = Marked(self._autotuner, grid)
        if config := self._stored():
            settings = self._with_heuristics(config)
            only = copy.copy(config)
            only.kwargs = settings
            chosen = _with_only(only, layers(self._autotuner)[-1])
            mark = Marked(self._autotuner, grid, chosen, self._grid_for(grid, settings))
        node.meta[MARK] = number = next(_numbers)
        marked[number] = mark

    def _agrees_with_dynamo(self, grid: Deferred, node: Node) -> bool:
        """Our copy of the grid may read an object whose state Dynamo keeps to itself."""
        kwargs: Any = node.kwargs
        traced: Any = triton_kernel_wrap.kernel_side_table.get_kernel(kwargs["kernel_idx"])
        theirs = [n.meta["example_value"] if isinstance(n, Node) else n for n in kwargs["grid"][0]]
        ours = self._grid_for(grid, traced.configs[0].kwargs)
        return all(statically_known_true(a == b) for a, b in zip(ours, theirs, strict=True))

    def _grid_for(self, grid: Deferred, settings: Mapping[str, Any]) -> tuple[Any, ...]:
        sizes = grid(as_traced)
        if callable(sizes):
            sizes = sizes({**self._named(as_traced), **settings})
        return (*sizes, 1, 1)[:3]

    def _with_heuristics(self, config: Any) -> dict[str, Any]:
        """Inductor takes a bare jit function, and constants for what stood around it."""
        named, given = self._named(as_traced), config.all_kwargs()
        names = self._autotuner.arg_names
        settings = {**config.kwargs, **{n: given[n] for n in _OPTIONS if n in names}}
        for wrapper in layers(self._autotuner.fn)[:-1]:
            for name, heuristic in wrapper.values.items():
                settings[name] = traced_values.guarded(heuristic({**named, **given, **settings}))
        return settings


def _with_only(config: triton.Config, kernel: Any) -> Any:
    autotuner = Autotuner(_apart(kernel, str(config)), kernel.arg_names, [config], [], None, None)
    autotuners.leave_alone(autotuner)
    return autotuner


def _apart(kernel: Any, config: str) -> Any:
    """A copy with a function of its own.

    Inductor takes two calls of one function for one kernel, whatever their only configurations.
    """
    copied = copy.copy(kernel)
    copied.fn = _function_for(kernel.fn, config) if is_jit(kernel) else _apart(kernel.fn, config)
    return copied


@functools.cache
def _function_for(function: FunctionType, config: str) -> FunctionType:
    return copy_of(function)
