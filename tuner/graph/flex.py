"""A call of flex attention, forward or backward, by the names of its arguments."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tunesmith.graph import operators
from tunesmith.graph.mods import Mod

LN2 = math.log(2)  # its kernels keep their logsumexp in base 2
_NO_BLOCKS = 1 << 30  # the block size by which torch says that no block mask was given


@dataclass(frozen=True)
class FlexCall:
    """Its tensors may be real, fake or specs."""

    given: Mapping[str, Any]

    @classmethod
    def of(cls, op: str, args: Sequence[Any]) -> "FlexCall":
        return cls(operators.bind(operators.resolve(op), args, {}))

    @property
    def is_backward(self) -> bool:
        return "grad_out" in self.given

    @property
    def operands(self) -> tuple[Any, Any, Any]:
        return self.given["query"], self.given["key"], self.given["value"]

    @property
    def mask_mod(self) -> Mod:
        mod: Mod = self.given["block_mask"][-1]
        return mod

    @property
    def block_size(self) -> tuple[int, int]:
        """Of the block mask, in queries and in keys."""
        queries, keys = self.given["block_mask"][-3:-1]
        return queries, keys

    @property
    def partial_blocks(self) -> tuple[Any, Any]:
        """For each row of blocks, how many the mask_mod decides, and which."""
        return self.given["block_mask"][2], self.given["block_mask"][3]

    @property
    def full_blocks(self) -> tuple[Any, Any] | None:
        """Likewise, those in which nothing is masked."""
        counts, columns = self.given["block_mask"][4:6]
        return None if counts is None else (counts, columns)

    @property
    def has_block_mask(self) -> bool:
        return self.block_size != (_NO_BLOCKS, _NO_BLOCKS)

    @property
    def is_plain(self) -> bool:
        """Does it neither change nor mask any score?"""
        is_unmasked = not self.has_block_mask and self.mask_mod.is_always_true
        return is_unmasked and self.given["score_mod"].returns_first_argument

    @property
    def options(self) -> dict[str, Any]:
        return options_for(self.given["kernel_options"], backward=self.is_backward)


def options_for(kernel_options: Mapping[str, Any], *, backward: bool) -> dict[str, Any]:
    """Those that hold in one direction, without their prefix."""
    own = "bwd_" if backward else "fwd_"
    shared = {k: v for k, v in kernel_options.items() if not k.startswith(("fwd_", "bwd_"))}
    return shared | {k.removeprefix(own): v for k, v in kernel_options.items() if k.startswith(own)}
