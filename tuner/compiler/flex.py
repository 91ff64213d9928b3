"""torch's flex attention operators: calling them, and steering how they are compiled."""

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from dataclasses import fields, replace
from typing import Any

import torch
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing, make_fx

from tunesmith.compiler.mods import mod_of
from tunesmith.compiler.scope import setting, wrap
from tunesmith.graph import operators
from tunesmith.graph.flex import options_for
from tunesmith.graph.mods import Mod
from tunesmith.lookup.warning import warn_once

Steer = Callable[["TracedCall"], Any]  # it returns the call's results, or None for stock's

_steer: ContextVar[Steer | None] = ContextVar("flex_attention", default=None)


def _module() -> Any:
    """Importing it registers the operators."""
    return importlib.import_module("torch._higher_order_ops.flex_attention")


def call(name: str, args: Sequence[Any]) -> list[Any]:
    """Under a trace. The gradients of captured tensors follow the other three results."""
    given = [tuple(arg) if isinstance(arg, list) else arg for arg in args]
    results = getattr(_module(), name)(*given)
    return [*results[:3], *results[3]] if name == operators.FLEX_BACKWARD else list(results)


def has_cpu_partitions() -> bool:
    """Can the C++ template cut the keys of one query among threads?"""
    return bool(torch.__version__ >= "2.14")


class TracedCall:
    """A call on its way into the graph. Raises TypeError if it is no site."""

    def __init__(
        self, name: str, stock: Callable[..., Any], mode: Any, args: Sequence[Any]
    ) -> None:
        self.name, self._stock, self._mode = name, stock, mode
        self._given = given = operators.bind(operators.resolve(name), args, {})
        query, (*blocks, mask_mod) = given["query"], given["block_mask"]
        place = [query.new_zeros((), dtype=torch.int32) for _ in range(4)]
        score_mod = _read(given["score_mod"], query.new_zeros(()), *place, *given["score_captures"])
        mask_mod = _read(mask_mod, *place, *given["mask_captures"])
        self.args = [*{**given, "score_mod": score_mod, "block_mask": [*blocks, mask_mod]}.values()]

    def with_options(self, options: Mapping[str, Any]) -> Any:
        merged = {**self._given["kernel_options"], **options}
        return self._stock(self._mode, *{**self._given, "kernel_options": merged}.values())

    def replaced(self, compute: Callable[[Any], Any]) -> Any:
        """Traces `compute` instead, which is shown what the operator returns."""
        expected = getattr(_module(), self.name)(*self._given.values())
        with self._mode:
            return compute(expected)


def _read(mod: Callable[..., Any], *examples: Any) -> Mod:
    """As capture sees it, before Inductor's decompositions."""
    with disable_proxy_modes_tracing(), TransformGetItemToIndex():
        return mod_of(make_fx(lambda *args: mod(*args))(*examples))


def steering(steer: Steer) -> AbstractContextManager[None]:
    """Inside, each call is traced as `steer` says, and one whose launch is given is not timed."""
    _wrap_torch()
    return setting(_steer, steer)


@functools.cache
def _wrap_torch() -> None:
    from torch._inductor.choices import InductorChoices

    for name in operators.FLEX:
        wrap(_module(), f"trace_{name}", functools.partial(_traced, name))
    for kernel in ("attention_fwd", "attention_bwd", "decode"):
        wrap(InductorChoices, f"get_flex_{kernel}_configs", _configs)


def _traced(name: str, stock: Callable[..., Any], mode: Any, *args: Any) -> Any:
    """Backward is traced along with forward, so a fault here is still in time for stock."""
    steer, traced = _steer.get(), None
    if steer:
        with suppress(TypeError):
            traced = TracedCall(name, stock, mode, args)
    results = steer(traced) if steer and traced else None
    return stock(mode, *args) if results is None else results


def _configs(stock: Callable[..., list[Any]], *args: Any, **kwargs: Any) -> list[Any]:
    """Kernel options override each of max-autotune's configurations, which it would still time."""
    configs = stock(*args, **kwargs)
    try:
        return (_steer.get() and _given_config(configs[-1])) or configs
    except Exception as error:  # a backward graph is lowered too late to fall back
        warn_once(f"A stored launch of flex attention may be timed again: {error!r}.")
        return configs


def _given_config(like: Any) -> list[Any]:
    """The one configuration, if the options of the call being lowered leave nothing open."""
    from torch._inductor.virtualized import V

    node = V.graph.current_node
    name = getattr(node.target, "__name__", "")
    given = operators.bind(operators.resolve(name), node.args, {})["kernel_options"]
    options = options_for(given, backward=name == operators.FLEX_BACKWARD)
    launch = {option.lower(): value for option, value in options.items()}
    axes = {each.name for each in fields(like) if each.name.startswith(("block_", "num_"))}
    return [replace(like, **{axis: launch[axis] for axis in axes})] if axes <= launch.keys() else []
