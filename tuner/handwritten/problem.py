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
from tunesmith.handwritten.rounding import Rounding, nudge, sample, size
from tunesmith.workers.compare import FLOOR_ULPS, Distance, disagreement, float_distance
from tunesmith.workers.errors import TrialError
from tunesmith.workers.protocol import Reference, SpecialCase, Timing

FRESH_SEED = 2  # and above: the values are varied. Below, they are as captured
DISAGREES = "it disagrees with its reference"
_POISON = 0xFF  # NaN, which shows in a result if it is read, or left where it should be written
_GUARD = 0xA5  # around what is written: a small number, which any sum changes, as NaN's would not
_MOST_NUDGES, _ENOUGH_ERRORS = 6, 256  # an output with few elements is measured several times
_FAST_FUNCTIONS, _TF32 = 2.0**-13, 2.0**-10  # how far they typically take it from its reference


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
        return self.rounding

    @property
    def allowances(self) -> list[Distance]:
        """Between two launches, for each output that is compared."""
        return [self._allowed[at] for at, role in enumerate(self._roles) if role & Role.COMPARED]

    @property
    def _half_digits(self) -> float:
        return math.sqrt(self.rounding)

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
    def _poisoned(self) -> list[int]:
        tensors, changes = self._changes(self._buffers(FRESH_SEED, self._written))
        _require_numbers([(tensors[place], changes[place]) for place in self._written])
        return self._only_written(tensors, changes)

    @cached_property
    def _roles(self) -> list[Role]:
        written, poisoned = self._written, self._poisoned
        compared: Collection[int] = written
        if self.has_reference:
            compared = self._require_reference_agrees(poisoned)
        return [
            Role(
                Role.WRITTEN * (place in written or place in compared)
                | Role.COMPARED * (place in compared)
                | Role.RESTORED * (place in written and place not in poisoned)
            )
            for place in range(len(self.recipe.views))
        ]

    @cached_property
    def _allowed(self) -> list[Distance]:
        """For each view."""
        tensors, changes = self._changes(self._buffers(FRESH_SEED, self._written, self._poisoned))
        found = {at: Rounding(sample(tensors[at]), sample(changes[at])) for at in self._written}
        inputs = [each for at, each in enumerate(tensors) if at not in self._poisoned]
        least_input = size([each for each in inputs if each.is_floating_point()])
        del tensors, changes, inputs
        fewest = min(each.count for each in found.values())
        for seed in range(min(_MOST_NUDGES, math.ceil(_ENOUGH_ERRORS / fewest))):
            sides = self._nudged(seed, 1), self._nudged(seed, -1)
            for rounding, above, below in zip(found.values(), *sides, strict=True):
                rounding.add(above, below)
        return [
            found[at].allowance(self._half_digits, least_input, is_added_to=at in self.accumulated)
            if at in found
            else Distance(0, 0)
            for at in range(len(self.recipe.views))
        ]

    def _nudged(self, seed: int, side: int) -> list[Tensor]:
        buffers = self._buffers(FRESH_SEED, self._written, self._poisoned)
        for at, (buffer, held) in enumerate(zip(self.recipe.buffers, self.contents, strict=True)):
            if held.dtype:
                values = buffers[at][buffer.inside].view(held.dtype)
                nudge(values, self.rounding, seed * len(buffers) + at, side)
        tensors = self._loaded.run(buffers)
        return [sample(tensors[place]) for place in self._written]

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
            return not any(disagreement(*pair, self._roughly(pair[0])) for pair in pairs)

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
            # What every launch does alike, such as cutting operands to TF32, no nudge shows.
            alike = min(max(self.rounding, _FAST_FUNCTIONS), _TF32)
            allowed = Distance(self._roughly(tensors[place]).worst, alike)
            allowed = allowed.at_least(self._allowed[place])
            if how := disagreement(tensors[place], expected, allowed):
                plain = expected_by_view(self.recipe, buffers, self._written, exact=False)[place]
                if not _is_as_far(plain, tensors[place], expected):
                    name = self.recipe.views[place].argument
                    raise TrialError("wrong", f"{DISAGREES}: {name} {how}")
        return exact.keys()

    def _roughly(self, output: Tensor) -> Distance:
        ulp = torch.finfo(output.dtype).eps if output.is_floating_point() else 0
        limit = max(self._half_digits, FLOOR_ULPS * ulp)
        return Distance(limit, limit)


def _is_as_far(plain: Tensor, output: Tensor, exact: Tensor) -> bool:
    """Is the reference, in the kernel's own types, about as far from the exact result?"""
    if not output.is_floating_point():
        return bool((output != exact).sum() <= 2 * (plain != exact).sum())
    as_plain = float_distance(plain.to(output.dtype), exact)
    return float_distance(output, exact).within(as_plain.times(2))


def _where(mask: Tensor, values: Tensor) -> Tensor:
    return values.flatten()[mask.flatten()]  # or a mask becomes an index for each dimension


def _require_numbers(outputs: Sequence[tuple[Tensor, Tensor]]) -> None:
    changed = sum(int(changes.sum()) for _, changes in outputs)
    not_numbers = sum(int(((tensor != tensor) & changes).sum()) for tensor, changes in outputs)
    if 2 * not_numbers > changed:
        raise TrialError("wrong", "most of what it writes is NaN")
