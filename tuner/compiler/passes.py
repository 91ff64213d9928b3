"""Edits to a whole graph that a rule asks for while it is traced."""

from collections.abc import Callable
from contextvars import ContextVar

from torch.fx import GraphModule

Pass = Callable[[GraphModule], None]

requested: ContextVar[list[Pass] | None] = ContextVar("passes", default=None)


def request_pass(edit: Pass) -> None:
    """Have it run once on the forward graph and once on the backward, before Inductor's own."""
    if (passes := requested.get()) is not None and edit not in passes:
        passes.append(edit)
