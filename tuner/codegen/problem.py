"""One generated kernel, apart from its graph, as a problem for the workers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from tunesmith.codegen.source import KernelSource
from tunesmith.compiler import kernels
from tunesmith.digest import digest
from tunesmith.graph.samples import Sample, make_inputs
from tunesmith.graph.spec import TensorSpec, coarsest_epsilon
from tunesmith.space.variant import STOCK, Variant
from tunesmith.target import Target
from tunesmith.workers.memory import poison
from tunesmith.workers.protocol import Build, Programs, SpecialCase, Timing

_WORKSPACE = "ws_ptr"
_NOT_IN_GRID = re.compile(r"R\d_BLOCK|NUM_STAGES|num_warps")


@dataclass(frozen=True)
class KernelCall:
    source: KernelSource
    arguments: Sequence[TensorSpec | int | float]
    target: Target

    @property
    def tensors(self) -> dict[str, TensorSpec]:
        named = zip(self.source.parameters, self.arguments, strict=False)  # blocks are not passed
        return {name: value for name, value in named if isinstance(value, TensorSpec)}

    def overwrites(self, name: str) -> bool:
        is_new = name not in self.source.metadata["mutated_arg_names"]
        return self.writes(name) and (name == _WORKSPACE or (is_new and name.startswith("out")))

    def needs_zeros(self, name: str) -> bool:
        """A split scan's programs wait for each other's marks in the workspace."""
        return name == _WORKSPACE and self.source.is_split_scan

    def writes(self, name: str) -> bool:
        """The workspace is scratch, unless a mix-order reduction leaves its sums there."""
        return "out_ptr" in name or (name == _WORKSPACE and "RSPLIT_SIZE" in self.source.metadata)


@dataclass(frozen=True)
class KernelCandidate:
    call: KernelCall
    variant: Variant

    @property
    def key(self) -> str:
        return digest(self.variant.to_json())

    @property
    def _text(self) -> str:
        source = self.call.source
        return source.text if self.variant == STOCK else source.pinned(self.variant.params)

    @property
    def build_key(self) -> str:
        return digest(self.call.source.text, self.key, self.call.target.key)

    @property
    def build_kind(self) -> str:
        return self.call.source.key

    def build(self) -> Build:
        # These decide the grid. Stock's may be any, so its binary never equals another's.
        grid = {k: v for k, v in self.variant.params.items() if not _NOT_IN_GRID.fullmatch(k)}
        return kernels.build(self._text, self.variant.name, grid)

    def load(self, artifact: bytes) -> Programs:
        launch = kernels.load(self._text, self.call.target.device, artifact)
        written = [*map(self.call.writes, self.call.tensors)]
        zeroed = [at for at, name in enumerate(self.call.tensors) if self.call.needs_zeros(name)]

        def program(inputs: Sequence[Tensor]) -> list[Tensor]:
            given = iter(inputs)
            launch([next(given) if isinstance(a, TensorSpec) else a for a in self.call.arguments])
            return [tensor for tensor, is_output in zip(inputs, written, strict=True) if is_output]

        def restore(inputs: Sequence[Tensor]) -> None:
            for place in zeroed:
                inputs[place].zero_()

        return Programs(program, program, restore if zeroed else None)


@dataclass(frozen=True)
class KernelProblem:
    """It has no float64 form, so stock's launch is its reference until its graph is confirmed."""

    call: KernelCall
    samples: Sequence[Sample]

    @property
    def device(self) -> str:
        return self.call.target.device

    @property
    def timing(self) -> Timing:
        return "device"

    @property
    def baseline(self) -> KernelCandidate:
        return KernelCandidate(self.call, STOCK)

    @property
    def epsilon(self) -> float:
        return coarsest_epsilon(self.call.tensors.values())

    @property
    def special_cases(self) -> Sequence[SpecialCase]:
        return ()  # a launch changes no arithmetic

    def activate(self) -> None:
        self.call.target.activate()

    def inputs(self, seed: int, *, timed: bool = False) -> list[Tensor]:
        specs = self.call.tensors
        tensors = make_inputs(list(specs.values()), self.samples, seed)
        poison(t for name, t in zip(specs, tensors, strict=True) if self.call.overwrites(name))
        return tensors

    def reference(self, inputs: Sequence[Tensor], *, exact: bool) -> None:
        return None
