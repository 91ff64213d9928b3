"""An exported graph on its way to AOTInductor, which builds one binary for all of its sizes."""

import copy
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from tunesmith.compiler.compilation import Compilation, all_real
from tunesmith.compiler.lifting import Lifted
from tunesmith.space.ranges import SizeRange

if TYPE_CHECKING:
    from tunesmith.compiler.fakes import Symbols
    from tunesmith.compiler.rewrites import Rewrites

_LEAST_DYNAMIC_SIZE = 2  # a trace takes this for granted, and leaves no guard to say where it did
_MOST_SIZES_TRIED = 1 << 22  # one by one, for a condition that intervals cannot decide


class Export(Compilation):
    is_exported = True

    @classmethod
    def unbuilt(cls, program: torch.export.ExportedProgram, options: dict[str, Any]) -> "Export":
        """What packaging the program would compile, with an entry that builds nothing."""
        inputs = torch.utils._pytree.tree_leaves(program.example_inputs)
        module = program.module(check_guards=False)
        return cls(lambda *_, **__: None, module, inputs, {"config_patches": options})

    @property
    def is_ours(self) -> bool:
        return True

    @cached_property
    def _lifted(self) -> Lifted:
        return Lifted(self.module, self.inputs)

    @property
    def flat_module(self) -> GraphModule:
        return self._lifted.module

    @property
    def flat_inputs(self) -> Sequence[Any]:
        return self._lifted.inputs

    @property
    def values(self) -> Sequence[Any]:
        return self._lifted.values

    @property
    def name(self) -> str:
        stacks = (node.meta.get("nn_module_stack") for node in self.module.graph.nodes)
        outermost = Counter(next(iter(stack.values()))[1] for stack in stacks if stack)
        kind = max(outermost, key=outermost.__getitem__, default="model")
        return f"{str(kind).rpartition('.')[2]}, exported"

    @cached_property
    def options(self) -> dict[str, Any]:
        """As workers take them. They use the Python wrapper, whose time a package never spends."""
        from tunesmith.compiler.options import CUDA_GRAPHS

        on_gpu = self.target.device == "cuda"
        return super().options | {"cpp_wrapper": False, "fx_wrapper": False, CUDA_GRAPHS: on_gpu}

    @property
    def _setting(self) -> Any:
        """Sites are keyed at the example's sizes, and a plan must hold for the whole range."""
        return ["exported", self.sizes.hints, str(self.range) if self._is_bounded else None]

    @cached_property
    def _ends(self) -> list[Any]:
        """Of each symbol, as declared: the trace's own have lost the sizes 0 and 1."""
        declared = dict(getattr(self.module, "range_constraints", None) or {})
        numbers: list[Any] = [v for v in self.flat_inputs if isinstance(v, torch.SymInt)]
        return [
            declared.get(number.node.expr) or number.node.shape_env.var_to_range[number.node.expr]
            for number in numbers
        ]

    @property
    def _is_bounded(self) -> bool:
        return all(ends.lower.is_Integer and ends.upper.is_Integer for ends in self._ends)

    @property
    def range(self) -> SizeRange:
        """The sizes that its one binary must serve."""
        low = tuple(int(ends.lower) for ends in self._ends)
        return SizeRange(low, tuple(int(ends.upper) for ends in self._ends))

    @cached_property
    def obstacle(self) -> str | None:
        if not all_real(self.values):
            return "it was exported with fake tensors"
        if not self.is_dynamic and any(x._has_symbolic_sizes_strides for x in self.flat_inputs):
            return "its dynamic sizes do not follow from its example inputs"
        if not self._is_bounded or any(n < _LEAST_DYNAMIC_SIZE for n in self.range.low):
            return (
                "one binary serves all of its dynamic sizes, so a plan must be proved and timed "
                f"for all. Export each with Dim(min=, max=), where min is {_LEAST_DYNAMIC_SIZE} "
                "or more"
            )
        return super().obstacle

    def rewritten(self, rewrites: "Rewrites") -> Any:
        """If it fails, the graph and its symbols are as they were."""
        from tunesmith.compiler.fakes import Symbols

        symbols = Symbols(self.sizes.hints)
        with _on_copies(self.module):
            if self.is_dynamic:
                self._move_to(symbols)
            built = super().rewritten(rewrites)
        if self.is_dynamic:
            self._require_valid_throughout(symbols)
        return built

    def _move_to(self, symbols: "Symbols") -> None:
        from torch.fx.experimental.symbolic_shapes import constrain_range

        from tunesmith.compiler.trace import private_copy

        for number, low, high in zip(symbols.numbers, self.range.low, self.range.high, strict=True):
            constrain_range(number, min=low, max=high)
        fakes = iter(self.sizes.fakes(symbols)[len(symbols.numbers) :])
        for module in _graph_modules(self.module):
            module.graph = private_copy(module).graph
        placeholders = self.module.graph.find_nodes(op="placeholder")
        for node, given in zip(placeholders, self.inputs, strict=True):
            if isinstance(given, Tensor):
                node.meta["val"] = next(fakes)

    def _require_valid_throughout(self, symbols: "Symbols") -> None:
        """AOTInductor checks no guard, so each must hold at every size."""
        low, high = self.range.low, self.range.high
        left = symbols.assumed.within(low, high)
        if not left.clauses:
            return
        axes = [range(a, b + 1) for a, b in zip(low, high, strict=True)]
        if math.prod(map(len, axes)) > _MOST_SIZES_TRIED or not all(
            left.holds_for_each(list(product(*axes))).tolist()
        ):
            raise ValueError(f"its code is not proved valid for all of the sizes {self.range}")


def _graph_modules(root: GraphModule) -> list[GraphModule]:
    return [module for module in root.modules() if isinstance(module, GraphModule)]


@contextmanager
def _on_copies(root: GraphModule) -> Iterator[None]:
    """Inside, its graphs are copies. A copy of the module would make buffers of its constants."""
    with ExitStack() as restoring:
        for module in _graph_modules(root):
            restoring.callback(setattr, module, "graph", module.graph)
            module.graph = copy.deepcopy(module.graph)
        yield
