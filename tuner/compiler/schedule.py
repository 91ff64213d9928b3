"""Watching a compile for what it fuses, and its runs for what each kernel costs."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any
from unittest import mock

from torch._inductor import ir
from torch._inductor.codegen.cpp import CppScheduling
from torch._inductor.codegen.triton import TritonScheduling
from torch._inductor.graph import GraphLowering
from torch._inductor.scheduler import FusedSchedulerNode, SchedulerNode
from torch.fx import GraphModule, Node

from tunesmith.compiler.origins import anchor_of, anchors_of
from tunesmith.compiler.scope import setting, wrap
from tunesmith.compiler.structure import is_static

Timer = Callable[[Callable[[], Any]], float]


@dataclass(frozen=True, eq=False)
class Fused:
    """Loops that run as one: a Triton kernel, or a nest in a C++ function."""

    kernel: str
    anchors: list[Node]  # those that name it
    computed: list[Node]  # the anchor of each of its loops
    origins: set[Node]
    stored: dict[str, Node]  # by buffer, for other kernels to read
    reads: set[str]  # buffers
    mutates: bool


@dataclass
class Schedule:
    """One graph after Inductor's passes: the forward or the backward."""

    module: GraphModule
    fused: list[Fused]
    strides: dict[Node, tuple[int, ...]]  # as Inductor laid these values out
    # Each is the least of its runs.
    kernel_seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    seconds: float = math.inf  # with its library calls


@dataclass(frozen=True)
class _Watch:
    before_run: Callable[[Schedule, Sequence[Any]], None]
    timer: Timer
    kernels: dict[str, str] = field(default_factory=dict)  # by loop, for the graph under way


_watch: ContextVar[_Watch | None] = ContextVar("schedule_watch", default=None)


def scheduling(
    before_run: Callable[[Schedule, Sequence[Any]], None], timer: Timer
) -> AbstractContextManager[None]:
    """Each graph compiled inside shows its arguments to `before_run`, and times its kernels."""
    _wrap_code_generator()
    return setting(_watch, _Watch(before_run, timer))


@functools.cache
def _wrap_code_generator() -> None:
    wrap(GraphLowering, "compile_to_module", _compile_to_module)
    for back_end in (CppScheduling, TritonScheduling):
        wrap(back_end, "define_kernel", _define_kernel)


def _define_kernel(
    stock: Any, back_end: Any, source: str, loops: Any, *args: Any, **kwargs: Any
) -> Any:
    name = stock(back_end, source, loops, *args, **kwargs)
    if watch := _watch.get():
        watch.kernels.update({n.get_name(): name for n in loops if isinstance(n, SchedulerNode)})
    return name


def _compile_to_module(stock: Any, lowering: Any) -> Any:
    if (watch := _watch.get()) is None:
        return stock(lowering)
    watch.kernels.clear()
    code = stock(lowering)
    schedule = Schedule(lowering.module, _fused(lowering, watch.kernels), _strides(lowering))
    call = functools.partial(_timed_call, code, schedule, watch)
    return SimpleNamespace(**{**vars(code), "call": call})


def _fused(lowering: Any, kernels: dict[str, str]) -> list[Fused]:
    found = []
    for node in lowering.scheduler.nodes:
        if node.is_template() or node.is_foreach():
            continue
        is_generated = isinstance(node, SchedulerNode | FusedSchedulerNode)
        loops: Sequence[Any] = node.get_nodes() if is_generated else []
        names = [kernels[name] for loop in loops if (name := loop.get_name()) in kernels]
        made = [(loop, anchor) for loop in loops if (anchor := anchor_of(loop)) is not None]
        if names and made:
            found.append(
                Fused(
                    names[0],
                    anchors_of(loops),
                    [anchor for _, anchor in made],
                    {origin for loop in loops for origin in loop.node.origins},
                    {name: anchor for loop, anchor in made for name in _read_outside(loop, loops)},
                    {access.name for access in node.read_writes.reads},
                    any(buffer.get_mutations() for loop in loops for buffer in loop.get_outputs()),
                )
            )
    return found


def _read_outside(loop: Any, loops: Sequence[Any]) -> list[str]:
    return [
        buffer.get_name()
        for buffer in loop.get_outputs()
        if any(user.node not in loops and not user.is_weak for user in buffer.users)
    ]


def _strides(lowering: Any) -> dict[Node, tuple[int, ...]]:
    found: dict[Node, tuple[int, ...]] = {}
    for buffer in lowering.buffers:
        node = buffer.get_origin_node() or max(buffer.origins, default=None)
        if node is not None and isinstance(layout := buffer.layout, ir.Layout):
            size = getattr(node.meta.get("val"), "shape", ())
            if is_static(*size, *layout.size, *layout.stride) and list(size) == list(layout.size):
                found.setdefault(node, tuple(map(int, layout.stride)))
    return found


def _timed_call(code: Any, schedule: Schedule, watch: _Watch, arguments: list[Any]) -> Any:
    by_kernel: dict[str, float] = defaultdict(float)

    def time_kernel(name: str, launch: Any, *args: Any, **kwargs: Any) -> None:
        by_kernel[name] += watch.timer(lambda: launch(*args, **kwargs))

    def timed(name: str, kernel: Any) -> Any:
        if hasattr(kernel, "run"):
            return SimpleNamespace(run=functools.partial(time_kernel, name, kernel.run))
        return functools.partial(time_kernel, name, kernel)

    watch.before_run(schedule, arguments)
    names = {fused.kernel for fused in schedule.fused} & vars(code).keys()
    results = []
    with mock.patch.dict(vars(code), {name: timed(name, vars(code)[name]) for name in names}):
        whole = watch.timer(lambda: results.append(code.call(arguments)))
    schedule.seconds = min(schedule.seconds, whole)
    for name, seconds in by_kernel.items():
        schedule.kernel_seconds[name] = min(schedule.kernel_seconds.get(name, seconds), seconds)
    return results[0]
