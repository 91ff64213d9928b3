"""Compiling a graph with chosen sites computed another way. Trials and lookups both come here."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch._inductor import compile_fx, config
from torch._inductor.decomposition import select_decomp_table

from tunesmith.compiler import passes, upsampling
from tunesmith.compiler.channels_last import keeping_channels_last
from tunesmith.compiler.cpp_kernels import ending_kernels_after
from tunesmith.compiler.cudnn import fuse_epilogues
from tunesmith.compiler.kernels import SourceEditor, editing_kernels
from tunesmith.compiler.lowering import call_aten_kernels
from tunesmith.compiler.narrowing import slice_early
from tunesmith.compiler.primitives import Requests, conformed, requests, results_of
from tunesmith.compiler.scope import Hook, setting
from tunesmith.graph import operators
from tunesmith.graph.site import key_of_call, operator_of

Decomposition = Callable[..., Any]
compiler_config: Any = torch.compiler.config


@dataclass(frozen=True)
class Choice:
    compute: Decomposition
    inner: Mapping[str, "Choice"] = field(default_factory=dict)  # for the sites that it emits


@dataclass(frozen=True)
class Rewrites:
    tag: str  # names all that follows, for torch's caches
    decompositions: Mapping[str, Choice] = field(default_factory=dict)  # by site key
    aten_sites: frozenset[str] = frozenset()
    edit_kernel: SourceEditor | None = None
    hooks: tuple[Hook, ...] = ()  # entered around the whole compile, and again around each graph's

    def compile(
        self,
        entry: Callable[..., Any],
        module: torch.fx.GraphModule,
        inputs: Sequence[Any],
        arguments: Mapping[str, Any],
    ) -> Any:
        patches = arguments.get("config_patches") or {}
        compile_graph = arguments.get("inner_compile", compile_fx.compile_fx_inner)
        with config.patch({name: patches[name] for name in patches.keys() & {"fallback_random"}}):
            stock = select_decomp_table()
        asked = Requests(library=set(self.aten_sites))
        edits: list[passes.Pass] = []
        table = _Table(self.decompositions, asked).over(stock)
        tag = f"{compiler_config.cache_key_tag}+tunesmith-{self.tag}"
        hooks: list[Hook] = [partial(editing_kernels, self.edit_kernel), *self.hooks]

        @contextmanager
        def in_force() -> Iterator[None]:
            # Untagged, a changed plan is ignored, and our code is served to a plain compile.
            with compiler_config.patch(cache_key_tag=tag), ExitStack() as stack:
                for hook in hooks:
                    stack.enter_context(hook())
                yield

        # Backward graphs come through here later, perhaps on another thread.
        def inner_compile(graph: torch.fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
            if "get_decomp_fn" in kwargs:  # a table of closures would turn the caches off
                kwargs["get_decomp_fn"] = select_decomp_table
            if self.decompositions:
                slice_early(graph)
                fuse_epilogues(graph, asked.fused)
            for edit in edits:
                edit(graph)
            call_aten_kernels(graph, asked.library)
            with (
                in_force(),
                ending_kernels_after({*map(operator_of, self.decompositions)}),
                config.patch(keeping_channels_last(graph, [*self.decompositions])),
            ):
                return compile_graph(graph, *args, **kwargs)

        sites = [*self.decompositions, *self.aten_sites]
        with (
            in_force(),
            setting(requests, asked),
            setting(passes.requested, edits),
            upsampling.exposing(sites),
        ):
            ours = {"inner_compile": inner_compile, "decompositions": table}
            return entry(module, inputs, **{**arguments, **ours})


class _Table:
    """Inductor's decompositions, with each call first matched against the choices in scope."""

    def __init__(self, choices: Mapping[str, Choice], asked: Requests) -> None:
        self._scope = choices
        self._asked = asked

    def over(self, stock: Mapping[Any, Decomposition]) -> dict[Any, Decomposition]:
        chosen = {operators.resolve(operator_of(site)) for site in _all_sites(self._scope)}
        return {op: partial(self._decompose, op, stock.get(op)) for op in {*stock, *chosen}}

    def _decompose(self, op: Any, stock: Decomposition | None, /, *args: Any, **kwargs: Any) -> Any:
        prefix = f"{op}/"
        may_match = any(site.startswith(prefix) for site in (*self._scope, *self._asked.library))
        site = key_of_call(op, args, kwargs) if may_match else None
        if site is None or site not in self._scope:
            if stock is None or site in self._asked.library:
                return NotImplemented
            return stock(*args, **kwargs)
        outer, choice = self._scope, self._scope[site]
        self._scope = choice.inner  # so a rule that emits its own site gets stock there
        try:
            result = choice.compute(*args, **kwargs)
        finally:
            self._scope = outer
        return conformed(results_of(op, *args, **kwargs), result)


def _all_sites(choices: Mapping[str, Choice]) -> Iterator[str]:
    for site, choice in choices.items():
        yield site
        yield from _all_sites(choice.inner)
