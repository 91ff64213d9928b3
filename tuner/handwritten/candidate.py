"""One configuration of a handwritten kernel, as a candidate for the workers.

Its inputs are the launch's buffers, then a role for each view, then a copy of each buffer that
must be restored between timed launches.
"""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tunesmith.compiler import triton_cache, triton_launch
from tunesmith.digest import digest
from tunesmith.handwritten.configs import own_settings
from tunesmith.handwritten.recipe import Recipe
from tunesmith.space.variant import STOCK, Variant
from tunesmith.workers.errors import TrialError
from tunesmith.workers.protocol import Build, Programs

_RESIZES, _OVERRUNS = "it changes the size of", "it writes outside the memory of"


class Role(enum.IntFlag):
    READ = 0
    WRITTEN = enum.auto()
    COMPARED = enum.auto()
    RESTORED = enum.auto()  # what it holds before a launch matters


@dataclass(frozen=True)
class ConfigCandidate:
    recipe: Recipe
    variant: Variant
    hook: int
    is_baseline: bool = False

    @property
    def key(self) -> str:
        return STOCK.name if self.is_baseline else digest(self.variant.to_json())

    @property
    def build_key(self) -> str:
        return digest(self.recipe.specialisation, self.variant.to_json())

    @property
    def build_kind(self) -> str:
        return self.recipe.specialisation

    def build(self) -> Build:
        recipe = self.recipe
        kernel, call = recipe.kernel, recipe.call
        if recipe.gpu is None:
            return Build()
        tensors = recipe.tensors([buffer.empty("meta") for buffer in recipe.buffers])
        config = call.codec.config(self.variant, self.hook)
        compiled = triton_launch.compiled_for(recipe.gpu, kernel, config, *call.holding(tensors))
        # Equal machine code is another program under another grid or hook.
        return triton_cache.to_build(
            [compiled] if compiled else [], own_settings(self.variant), self.hook
        )

    def load(self, artifact: bytes) -> Programs:
        triton_cache.install(artifact)
        loaded = Loaded(self)
        return Programs(loaded.timed, loaded.checked, loaded.restore)


class Loaded:
    def __init__(self, candidate: ConfigCandidate) -> None:
        self._recipe = recipe = candidate.recipe
        self._kernel, self._call = recipe.kernel, recipe.call
        self._config = self._call.codec.config(candidate.variant, candidate.hook)
        self._timed_on: Tensor | None = None
        self._timed_with: tuple[list[Any], dict[str, Any]] = [], {}
        triton_launch.allow_scratch_memory(recipe.target.device)

    def timed(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        if inputs[0] is not self._timed_on:
            self._timed_on = inputs[0]
            self._timed_with = self._call.holding(self._recipe.tensors(inputs))
        triton_launch.launch(self._kernel, self._config, *self._timed_with)
        return []

    def restore(self, inputs: Sequence[Tensor]) -> None:
        places = buffers_with(Role.RESTORED, self._recipe, self._roles(inputs))
        for place, copy in zip(places, inputs[len(self._recipe.buffers) + 1 :], strict=False):
            inputs[place].copy_(copy)

    def checked(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        before = [buffer.clone() for buffer in inputs[: len(self._recipe.buffers)]]
        tensors = self.run(inputs)
        _require_no_stray_write(self._recipe, self._roles(inputs), before, inputs)
        return self.compared(inputs, tensors)

    def written_buffers(self, inputs: Sequence[Tensor]) -> list[int]:
        return buffers_with(Role.WRITTEN, self._recipe, self._roles(inputs))

    def compared(self, inputs: Sequence[Tensor], tensors: Sequence[Tensor]) -> list[Tensor]:
        roles = self._roles(inputs)
        return [each for each, role in zip(tensors, roles, strict=True) if role & Role.COMPARED]

    def run(self, buffers: Sequence[Tensor]) -> list[Tensor]:
        tensors = self._recipe.tensors(buffers)
        places = [(tensor.data_ptr(), tensor.shape) for tensor in tensors]
        triton_launch.launch(self._kernel, self._config, *self._call.holding(tensors))
        for view, tensor, place in zip(self._recipe.views, tensors, places, strict=True):
            if (tensor.data_ptr(), tensor.shape) != place:
                raise TrialError("wrong", f"{_RESIZES} {view.argument}")
        return tensors

    def _roles(self, inputs: Sequence[Tensor]) -> list[int]:
        return inputs[len(self._recipe.buffers)].tolist()


def is_plainly_wrong(reason: str | None) -> bool:
    """Whatever the other configurations compute."""
    return (reason or "").startswith((_RESIZES, _OVERRUNS))


def buffers_with(wanted: Role, recipe: Recipe, roles: Sequence[int]) -> list[int]:
    views = zip(recipe.views, roles, strict=True)
    return sorted({view.buffer for view, role in views if role & wanted})


def _require_no_stray_write(
    recipe: Recipe, roles: Sequence[int], before: list[Tensor], after: Sequence[Tensor]
) -> None:
    """`before` is used up."""
    changes = [old.bitwise_xor_(new) for old, new in zip(before, after, strict=False)]
    for view, role in zip(recipe.views, roles, strict=True):
        if role & Role.WRITTEN:
            view.bytes_in(changes[view.buffer]).zero_()
    strays = torch.stack([each.view(torch.int64).any() for each in changes]).tolist()
    if not any(strays):
        return
    place = strays.index(True)
    views = [view for view in recipe.views if view.buffer == place]
    for view in views:
        if view.bytes_in(changes[place]).any():
            raise TrialError("wrong", f"it writes to {view.argument}, which others only read")
    raise TrialError("wrong", f"{_OVERRUNS} {views[0].argument}")
