"""One graph on its way from Dynamo to Inductor.

Private names are imported where they are used, so that a torch without one of them fails inside
a handler, which then compiles as stock.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import torch

from tunesmith.devices import DEVICES
from tunesmith.digest import digest
from tunesmith.target import Target

if TYPE_CHECKING:
    from tunesmith.compiler.constraint import Constraint
    from tunesmith.compiler.dynamic import DynamicSizes
    from tunesmith.compiler.rewrites import Rewrites

MOST_NODES = 100_000  # a transformer takes about 100 for each layer


@dataclass(frozen=True)
class Compilation:
    entry: Callable[..., Any]
    module: torch.fx.GraphModule
    inputs: Sequence[Any]
    arguments: dict[str, Any]
    is_exported: ClassVar[bool] = False

    @property
    def flat_module(self) -> torch.fx.GraphModule:
        """The graph to key and trace: a function of `flat_inputs` alone."""
        return self.module

    @property
    def flat_inputs(self) -> Sequence[Any]:
        return self.inputs

    @property
    def values(self) -> Sequence[Any] | None:
        """Of `flat_inputs`. None for the pieces that DDP cuts a graph into, until they run."""
        return self.inputs if all_real(self.inputs) else None

    def stock(self) -> Any:
        return self.entry(self.module, self.inputs, **self.arguments)

    def stock_beside_plans(self) -> Any:
        """Stock's code, where a plan's may take some of its calls."""
        from tunesmith.compiler.piece import Piece

        return Piece(self.stock, self.sizes) if _is_cut_by_ddp() else self.stock()

    def rewritten(self, rewrites: "Rewrites") -> Any:
        return rewrites.compile(self.entry, self.module, self.inputs, self.arguments)

    def prepare_apart(
        self, rewrites: "Rewrites", hints: Sequence[int]
    ) -> Callable[[], tuple[Any, "Constraint"]]:
        """A compile of a copy at other sizes, to make after stock's. It returns what it assumed."""
        from torch._guards import TracingContext, tracing

        from tunesmith.compiler.fakes import Symbols
        from tunesmith.compiler.trace import dynamo_copy

        module, symbols = dynamo_copy(self.module), Symbols(tuple(hints))
        fakes = self.sizes.fakes(symbols)

        def compile_copy() -> tuple[Any, "Constraint"]:
            with tracing(TracingContext(symbols.mode)):
                return rewrites.compile(self.entry, module, fakes, self.arguments), symbols.assumed

        return compile_copy

    @cached_property
    def is_dynamic(self) -> bool:
        """An integer that the trace came to depend on stays a SymInt, but is constant."""
        numbers = (value for value in self.flat_inputs if isinstance(value, torch.SymInt))
        return any(number.node.expr.free_symbols for number in numbers)

    @cached_property
    def sizes(self) -> "DynamicSizes":
        from tunesmith.compiler.dynamic import DynamicSizes

        return DynamicSizes(self.flat_module, self.flat_inputs)

    @property
    def is_ours(self) -> bool:
        """Compiled autograd and direct callers also come this way, with other conventions."""
        flat = not any(isinstance(value, list | tuple | dict) for value in self.inputs)
        is_graph = isinstance(self.module, torch.fx.GraphModule)
        return flat and is_graph and "dynamo_compile_id" in self.module.meta

    @cached_property
    def options(self) -> dict[str, Any]:
        from tunesmith.compiler.options import options_in_force

        return options_in_force(self.arguments.get("config_patches") or {})

    @cached_property
    def key(self) -> str:
        """The same for equal programs, whatever their names and paths. It costs no trace."""
        return digest(*self._described, self.options)

    @cached_property
    def program(self) -> str:
        """Its key but for Inductor's options, which differ in every version of torch."""
        return digest(*self._described)

    @property
    def keys(self) -> tuple[str, str]:
        """What its plans may be stored under. The first that has any counts."""
        return self.key, carried_key(self.program, self.options)

    @cached_property
    def _described(self) -> tuple[Any, Any]:
        from tunesmith.compiler.graph_key import describe

        device = self.target.device
        autocast = torch.is_autocast_enabled(device) and str(torch.get_autocast_dtype(device))
        modes = [self._setting, autocast, str(torch.get_default_dtype())]
        sizes = self.sizes.description if self.is_dynamic else None
        return describe(self.flat_module, self.flat_inputs, sizes), modes

    @property
    def _setting(self) -> Any:
        return torch.is_grad_enabled()

    @cached_property
    def target(self) -> Target:
        return Target.among(self._devices)

    @cached_property
    def obstacle(self) -> str | None:
        """Why no part of this graph can be tuned, if so."""
        from tunesmith.compiler.options import obstacle_in

        if (nodes := len(self.flat_module.graph.nodes)) > MOST_NODES:
            return f"it has {nodes:,} nodes, and the limit is {MOST_NODES:,}. Compile it in parts"
        if others := {device.type for device in self._devices} - set(DEVICES):
            return f"it runs on {', '.join(sorted(others))}"
        if sum(device.type != "cpu" for device in self._devices) > 1:
            return "it spans several GPUs"
        if self.is_dynamic and self.values is None and not _is_cut_by_ddp():
            return "it has dynamic sizes, and was compiled for fake tensors"
        if self.is_dynamic and (obstacle := self.sizes.obstacle):
            return obstacle
        return obstacle_in(self.options)

    @property
    def name(self) -> str:
        """Of the user's function, for reports."""
        context = torch._guards.TracingContext.try_get()
        codes = getattr(context, "traced_code", [])
        inside_torch = os.path.dirname(torch.__file__)
        theirs = [code for code in codes if not code.co_filename.startswith(inside_torch)]
        name = theirs[0].co_qualname if theirs else "model"
        return str(name).rpartition("<locals>.")[2].replace("torch_dynamo_resume_in_", "")

    @cached_property
    def _devices(self) -> set[torch.device]:
        computed = (node.meta.get("example_value") for node in self.flat_module.graph.nodes)
        values = [*self.flat_inputs, *computed]
        return {value.device for value in values if isinstance(value, torch.Tensor)}


def carried_key(program: str, options: dict[str, Any]) -> str:
    """A graph's key that can be made without the graph, as after an upgrade."""
    return digest(program, options)


def _is_cut_by_ddp() -> bool:
    pieces = getattr(torch._guards.TracingContext.try_get(), "ddp_optimizer_ctx", None)
    return all(hasattr(pieces, name) for name in ("metadata_per_bucket", "curr_bucket"))


def all_real(values: Sequence[Any]) -> bool:
    from torch._subclasses.fake_tensor import is_fake

    return not any(map(is_fake, values))


def is_request_to_dynamo(error: BaseException) -> bool:
    """Inductor raises these to have a frame traced again or skipped; they are no failure."""
    from torch._dynamo import exc

    return isinstance(error, exc.RestartAnalysis | exc.SkipFrame)


def is_compiled(function: object) -> bool:
    """Has it been through torch.compile, or Module.compile?"""
    from torch._dynamo import OptimizedModule

    in_place = getattr(function, "_compiled_call_impl", None) is not None
    wrapped = hasattr(function, "_torchdynamo_orig_callable")
    return in_place or wrapped or isinstance(function, OptimizedModule)
