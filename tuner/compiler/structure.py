"""The points at which Inductor settles a kernel's structure, each opened to a choice.

A point offers what is legal there and differs from stock. The search learns its space from those
offers, and a plan's value is used only where it is offered, so the two cannot disagree.
"""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

import sympy
from torch._inductor.scheduler import SchedulerNode
from torch._inductor.virtualized import V
from torch.fx import Node

from tunesmith.compiler.origins import anchors_of
from tunesmith.compiler.scope import setting


class Picker(Protocol):
    def pick(self, axis: str, offered: Collection[str]) -> str | None:
        """One of the values, or None for stock's."""


Chooser = Callable[[Sequence[Node]], Picker | None]  # for the kernel that these nodes make

_chooser: ContextVar[Chooser | None] = ContextVar("structure_chooser", default=None)
current: ContextVar[Picker | None] = ContextVar("structure_picker", default=None)


def choosing(chooser: Chooser) -> AbstractContextManager[None]:
    _open_points()
    return setting(_chooser, chooser)


@functools.cache
def _open_points() -> None:
    from tunesmith.compiler import cpp_structure, reductions, triton_structure

    for module in (cpp_structure, reductions, triton_structure):
        module.open_points()


def picker_for(nodes: Sequence[Node]) -> Picker | None:
    chooser = _chooser.get()
    return chooser(nodes) if chooser and nodes else None


def picker_for_loops(loops: Sequence[Any]) -> Picker | None:
    return picker_for(anchors_of(loops)) if _chooser.get() else None


@contextmanager
def generating(fused: Any) -> Iterator[Picker | None]:
    """While the code of one fused scheduler node is written."""
    picker = picker_for_loops(fused.get_nodes())
    with setting(current, picker):
        yield picker


def is_static(*sizes: Any) -> bool:
    return all(isinstance(size, int | sympy.Integer) for size in sizes)


def order_loops(fused: Any, picker: Picker) -> None:
    """Offer to swap the two innermost loops, where some tensor lies the other way round."""
    loops = fused.get_nodes()
    if not all(type(n) is SchedulerNode and not n.has_aliasing_or_mutation() for n in loops):
        return
    sizes, *others = {tuple(loop.get_ranges()[0]) for loop in loops}
    if others or len(sizes) < 2 or not is_static(*sizes) or not any(map(_has_transposed, loops)):
        return
    if picker.pick("order", ["swapped"]):
        *outer, second, last = range(len(sizes))
        for loop in loops:
            loop.apply_new_loop_order([*outer, last, second])
            device, _ = loop.group
            loop.group = device, loop.scheduler.get_backend(device).group_fn(loop.get_ranges())


def strides_of(loop_body: Any) -> list[Sequence[int]]:
    """For each load and store, its step along each loop, the reduced ones last."""
    variables = [*loop_body.iter_vars, *loop_body.reduce_vars]
    indices = [*loop_body.get_read_exprs(), *loop_body.get_write_exprs()]
    return [V.graph.sizevars.stride_hints(index, variables) for index in indices]


def _has_transposed(loop: Any) -> bool:
    depth = len(loop.get_ranges()[0])
    return any(0 < steps[depth - 2] < steps[depth - 1] for steps in strides_of(loop._body))
