"""Compiling a graph with chosen sites computed another way. Trials and lookups both come here."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._inductor import compile_fx, config
from torch._inductor.decomposition import select_decomp_table
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

from tunesmith.compiler.cpp_kernels import ending_kernels_after
from tunesmith.compiler.kernels import SourceEditor, editing_kernels
from tunesmith.compiler.lowering import call_aten_kernels
from tunesmith.compiler.narrowing import slice_early
from tunesmith.graph import operators
from tunesmith.graph.site import key_of_call, operator_of

Decomposition = Callable[..., Any]
compiler_config: Any = torch.compiler.config


@dataclass(frozen=True)
class Rewrites:
    tag: str  # names all that follows, for torch's caches
    decompositions: Mapping[str, Decomposition] = field(default_factory=dict)  # by site key
    aten_sites: frozenset[str] = frozenset()
    edit_kernel: SourceEditor | None = None

    def compile(
        self,
        entry: Callable[..., Any],
        module: torch.fx.GraphModule,
        inputs: Sequence[Any],
        arguments: Mapping[str, Any],
    ) -> Any:
        patches = arguments.get("config_patches") or {}
        with config.patch({name: patches[name] for name in patches.keys() & {"fallback_random"}}):
            table = dict(select_decomp_table())
        for op in _operators([*self.decompositions, *self.aten_sites]):
            table[op] = self._entry(op, table.get(op))
        tag = f"{compiler_config.cache_key_tag}+tunesmith-{self.tag}"

        @contextmanager
        def in_force() -> Iterator[None]:
            # Untagged, a changed plan is ignored, and our code is served to a plain compile.
            with compiler_config.patch(cache_key_tag=tag), editing_kernels(self.edit_kernel):
                yield

        # Backward graphs come through here later, perhaps on another thread.
        def inner_compile(graph: torch.fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
            if "get_decomp_fn" in kwargs:  # a table of closures would turn the caches off
                kwargs["get_decomp_fn"] = select_decomp_table
            if self.decompositions:
                slice_early(graph)
            call_aten_kernels(graph, _operators(self.aten_sites), self.aten_sites)
            with in_force(), ending_kernels_after({*map(operator_of, self.decompositions)}):
                return compile_fx.compile_fx_inner(graph, *args, **kwargs)

        with in_force():
            return entry(
                module, inputs, inner_compile=inner_compile, decompositions=table, **arguments
            )

    def _entry(self, op: operators.Operator, stock: Decomposition | None) -> Decomposition:
        active: set[str] = set()  # a rule that emits its own site gets stock there

        def decompose(*args: Any, **kwargs: Any) -> Any:
            site = key_of_call(op, args, kwargs)
            if site in self.aten_sites:
                return NotImplemented
            if site is None or site in active or site not in self.decompositions:
                return stock(*args, **kwargs) if stock else NotImplemented
            active.add(site)
            try:
                result = self.decompositions[site](*args, **kwargs)
            finally:
                active.remove(site)
            with disable_proxy_modes_tracing():
                expected = op(*args, **kwargs)
            if isinstance(expected, torch.Tensor):
                return _like(expected, result)
            return tuple(_like(*pair) for pair in zip(expected, result, strict=True))

        return decompose


def _operators(site_keys: Any) -> set[operators.Operator]:
    return {operators.resolve(operator_of(key)) for key in site_keys}


def _like(expected: torch.Tensor | None, result: Any) -> Any:
    """A rule's result with the operator's strides, on which later views depend."""
    if expected is None:
        return None
    wanted = f"{expected.dtype} {list(expected.shape)}"
    got = f"{result.dtype} {list(result.shape)}" if isinstance(result, torch.Tensor) else result
    if got != wanted:
        raise TypeError(f"the rule returned {got} where the operator returns {wanted}")
    if result.stride() == expected.stride():
        return result
    order = sorted(range(expected.dim()), key=lambda dim: -expected.stride()[dim])
    return result.permute(order).contiguous().permute([order.index(d) for d in range(len(order))])
