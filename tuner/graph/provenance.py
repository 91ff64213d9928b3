"""What Inductor knows of a user's graph beyond its operators, and acts on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Checkpoint:
    """How activation checkpointing has tagged a node."""

    policy: str | None  # the name of a CheckpointPolicy
    region: int | None  # regions count up in the order that they run
    has_backward_hook: bool = False

    def to_json(self) -> list[Any]:
        return [self.policy, self.region, self.has_backward_hook]


@dataclass(frozen=True)
class Provenance:
    """Numbers are node indices. A part of a graph has none of this."""

    checkpoints: Mapping[int, Checkpoint] = field(default_factory=dict)
    backward_from: int = 0  # the calls before this were traced in the forward pass
    parameters: tuple[int, ...] = ()  # inputs that outlive a step, and so are free to save
    offsets: Mapping[int, int] = field(default_factory=dict)  # of unaligned inputs, in elements

    def to_json(self) -> list[Any]:
        tags = [[index, *tag.to_json()] for index, tag in self.checkpoints.items()]
        return [tags, self.backward_from, self.parameters, list(self.offsets.items())]
