"""One captured launch as a problem for the workers. What it writes is found by running it."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from tunesmith.handwritten.candidate import ConfigCandidate, Loaded, Role, buffers_with
from tunesmith.handwritten.contents import Contents
from tunesmith.handwritten.recipe import Recipe
from tunesmith.handwritten.reference import expected_by_view
from tunesmith.workers.compare import disagreement
from tunesmith.workers.errors import TrialError
from tunesmith.workers.protocol import Reference, SpecialCase, Timing

FRESH_SEED = 2  # and above: the values are varied. Below, they are as captured
DISAGREES = "it disagrees with its reference"
_POISON = 0xFF  # NaN, which shows in a result if it is read, or left where it should be written
_GUARD = 0xA5  # around what is written: a small number, which any sum changes, as NaN's would not
# Two orders of summation are each off by their own rounding, which heavy tails magnify.
_PEER_FACTOR = 16


@dataclass(frozen=True)
class LaunchProblem:
    recipe: Recipe
    contents: Sequence[Contents]
    baseline: ConfigCandidate
    rounding: float  # of the coarsest arithmetic that the kernel may use
    has_reference: bool
    accumulated: Collection[int]  # views that some configuration may add to

    @property
    def device(self) -> str:
        return self.recipe.target.device

    @property
    def timing(self) -> Timing:
        return "device"

    @property
    def epsilon(self) -> float:
        return self.rounding * (1 if self.has_reference else _PEER_FACTOR)

    @property
    def tolerance(self) -> float:
        """Between two launches."""
        return math.sqrt(self.rounding * _PEER_FACTOR) / 4

    @property
    def special_cases(self) -> Sequence[SpecialCase]:
        return ()  # what a kernel makes of NaN is its author's business

    def activate(self) -> None:
        if self.recipe.gpu:  # no setting bears on the interpreter
            self.recipe.target.activate()

    def inputs(self, seed: int, *, timed: bool = False) -> list[Tensor]:
        roles = self._roles
        written = [place for place, role in enumerate(roles) if role & Role.WRITTEN]
        poisoned = [place for place in written if not roles[place] & Role.RESTORED]
        buffers = self._buffers(seed, written, poisoned, jitters=not timed)
        restored = buffers_with(Role.RESTORED, self.recipe, roles) if timed else []
        flags = torch.tensor([*map(int, roles)], dtype=torch.uint8, device="cpu")
        return [*buffers, flags, *(buffers[place].clone() for place in restored)]

    def reference(self, inputs: Sequence[Tensor], *, exact: bool) -> Reference | None:
        if not self.has_reference:
            return None
        return Reference(
            [*expected_by_view(self.recipe, inputs, self._written, exact=exact).values()]
        )

    def _buffers(
        self,
        seed: int,
        written: Collection[int],
        poisoned: Collection[int] = (),
        *,
        jitters: bool = True,
    ) -> list[Tensor]:
        views, buffers = self.recipe.views, []
        outputs = {views[place].buffer for place in written}
        generator = torch.Generator().manual_seed(seed)
        for place, (buffer, held) in enumerate(
            zip(self.recipe.buffers, self.contents, strict=True)
        ):
            memory = buffer.empty(self.device).fill_(_GUARD if place in outputs else _POISON)
            held.fill(memory[buffer.inside], self._kept[place], generator)
            if seed >= FRESH_SEED:
                held.vary(memory[buffer.inside], generator)
            if jitters and place not in outputs:
                held.jitter(memory[buffer.inside], seed * len(self.contents) + place)
            buffers.append(memory)
        for place in poisoned:
            views[place].bytes_in(buffers[views[place].buffer]).fill_(_POISON)
        return buffers

    @cached_property
    def _kept(self) -> list[Tensor]:
        return [torch.from_numpy(held.raw.copy()).to(self.device) for held in self.contents]

    @cached_property
    def _loaded(self) -> Loaded:
        return Loaded(self.baseline)

    def _changes(self, buffers: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Each view after the baseline's launch, and which of its elements that changed."""
        before = [buffer.clone() for buffer in buffers]
        tensors = self._loaded.run(buffers)
        changed = [old != new for old, new in zip(before, buffers, strict=True)]
        return tensors, [view.bytes_in(changed[view.buffer]).any(-1) for view in self.recipe.views]

    @cached_property
    def _written(self) -> list[int]:
        """On other values than the program's, since an output may hold the right answer already."""
        _, changes = self._changes(self._buffers(FRESH_SEED, written=()))
        if not (written := [place for place, changed in enumerate(changes) if changed.any()]):
            raise TrialError(
                "inconclusive", "it changes none of its arguments, so it has no result"
            )
        return written

    @cached_property
    def _roles(self) -> list[Role]:
        written = self._written
        tensors, changes = self._changes(self._buffers(FRESH_SEED, written))
        _require_numbers([(tensors[place], changes[place]) for place in written])
        poisoned = self._only_written(tensors, changes)
        compared: Collection[int] = written
        if self.has_reference:
            compared = self._require_reference_agrees(poisoned)
        return [
            Role(
                Role.WRITTEN * (place in written or place in compared)
                | Role.COMPARED * (place in compared)
                | Role.RESTORED * (place in written and place not in poisoned)
            )
            for place in range(len(tensors))
        ]

    def _only_written(self, results: Sequence[Tensor], changes: Sequence[Tensor]) -> list[int]:
        """The outputs that can be poisoned, since no result depends on what they held."""

        def can_poison(places: list[int]) -> bool:
            tensors = self._loaded.run(self._buffers(FRESH_SEED, self._written, places))
            pairs = [
                (_where(changes[at], tensors[at]), _where(changes[at], results[at]))
                if at in places
                else (tensors[at], results[at])
                for at in self._written
            ]
            return not any(disagreement(*pair, self.tolerance) for pair in pairs)

        doubtful = [place for place in self._written if place not in self.accumulated]
        if not doubtful or can_poison(doubtful):
            return doubtful
        return [place for place in doubtful if len(doubtful) > 1 and can_poison([place])]

    def _require_reference_agrees(self, poisoned: list[int]) -> Collection[int]:
        """The views that it speaks of. A few wrong elements must not pass for rounding."""
        buffers = self._buffers(FRESH_SEED, self._written, poisoned)
        exact = expected_by_view(self.recipe, buffers, self._written, exact=True)
        tensors = self._loaded.run([buffer.clone() for buffer in buffers])
        for place, expected in exact.items():
            if how := disagreement(tensors[place], expected, self.tolerance):
                plain = expected_by_view(self.recipe, buffers, self._written, exact=False)
                if not disagreement(plain[place], expected, self.tolerance):
                    name = self.recipe.views[place].argument
                    raise TrialError("wrong", f"{DISAGREES}: {name} {how}")
        return exact.keys()


def _where(mask: Tensor, values: Tensor) -> Tensor:
    return values.flatten()[mask.flatten()]  # or a mask becomes an index for each dimension


def _require_numbers(outputs: Sequence[tuple[Tensor, Tensor]]) -> None:
    changed = sum(int(changes.sum()) for _, changes in outputs)
    not_numbers = sum(int(((tensor != tensor) & changes).sum()) for tensor, changes in outputs)
    if 2 * not_numbers > changed:
        raise TrialError("wrong", "most of what it writes is NaN")
