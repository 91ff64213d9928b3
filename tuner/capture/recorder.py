"""The capture handler: the program gets stock's code, and we get its graphs and call counts."""

import functools
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from tunesmith.capture.announcements import Announce, Announcement
from tunesmith.capture.convert import convert
from tunesmith.capture.ladder import ladder
from tunesmith.capture.seen import Example, Seen
from tunesmith.capture.workload import CapturedGraph, Identity
from tunesmith.compiler.compilation import Compilation, all_real
from tunesmith.compiler.dynamic import DynamicSizes
from tunesmith.compiler.export import Export
from tunesmith.compiler.trace import private_copy, trace
from tunesmith.graph.keeping import TooMuchToKeep
from tunesmith.graph.samples import require_room_for, sample_of
from tunesmith.workers.errors import describe

Watch = Callable[[Sequence[Any]], None]


class Recorder:
    def __init__(
        self, after_call: Callable[[], None] = lambda: None, announce: Announce = lambda _: None
    ) -> None:
        self.graphs: dict[Identity, CapturedGraph] = {}
        self.calls: Counter[Identity] = Counter()
        self.ran_backward: set[Identity] = set()
        self.seen: dict[Identity, Seen] = {}
        self._places: dict[Identity, dict[int, int]] = {}  # for input nodes, among the arguments
        self._after_call, self._announce = after_call, announce

    def __call__(self, compilation: Compilation) -> Any:
        if not compilation.is_ours:
            return compilation.stock()
        captured = CapturedGraph.of(compilation)
        if not captured.skipped:
            self._announce(Announcement(captured.target, captured.key, is_kernel=False))
        module, sizes = compilation.flat_module, compilation.sizes
        module = module if captured.skipped else private_copy(module)
        compiled = compilation.stock()

        def record(values: Sequence[Any]) -> CapturedGraph:
            if (identity := captured.identity) not in self.graphs:
                self.graphs[identity], self._places[identity] = _traced(
                    captured, module, values, sizes
                )
            return self.graphs[identity]

        def counting(values: Sequence[Any]) -> Any:
            recorded = record(values)
            watch = None if captured.skipped else self._watching_sizes(recorded, sizes)
            return self._counting(recorded, compiled, watch)

        if isinstance(compilation, Export):
            with torch.no_grad():
                self._count_package(record(compilation.values), compilation)
            return compiled
        if compilation.values is None:
            return _from_first_real_call(compiled, counting)
        return counting(compilation.values)

    def _count_package(self, captured: CapturedGraph, export: Export) -> None:
        """The script may never run it, so it counts as one call with its example inputs."""
        self.calls[captured.identity] += 1
        if captured.graph and captured.graph.sizes:
            self.seen.setdefault(captured.identity, ladder(captured, export.range))
        self._after_call()

    def _watching_sizes(self, captured: CapturedGraph, sizes: DynamicSizes) -> Watch | None:
        if not (captured.graph and captured.graph.sizes):
            return None
        seen = self.seen.setdefault(captured.identity, Seen())
        measured, of_call = sizes.measured, sizes.reader
        # Indices and lengths of a fixed size still depend on the sizes of other inputs.
        varying = {
            index: place
            for index, place in self._places[captured.identity].items()
            if sizes.varies(place) or not captured.graph.spec(index).dtype.is_floating_point
        }

        def example(args: Sequence[Any]) -> Example:
            require_room_for(args[at] for at in varying.values())
            return Example(of_call(args), {i: sample_of(args[at]) for i, at in varying.items()})

        refusals: list[str] = []

        def watch(args: Sequence[Any]) -> None:
            try:
                seen.add(of_call(args)[:measured], lambda: example(args))
            except TooMuchToKeep as error:
                if not refusals:
                    refusals.append(f"Some sizes of {captured.name} are left out: {error}.")
                    logging.getLogger("tunesmith").warning("tunesmith: %s", *refusals)

        return watch

    def _counting(self, captured: CapturedGraph, compiled: Any, watch: Watch | None) -> Any:
        identity = captured.identity
        has_backward = bool(captured.graph and captured.graph.gradients)

        @functools.wraps(compiled)
        def counted(*args: Any) -> Any:
            if watch:
                watch(args)  # before the call can change them
            outputs = compiled(*args)
            self.calls[identity] += 1
            if has_backward and identity not in self.ran_backward:
                for output in outputs:
                    if isinstance(output, torch.Tensor) and output.grad_fn is not None:
                        output.grad_fn.register_prehook(lambda _: self.ran_backward.add(identity))
            self._after_call()
            return outputs

        return counted


def _from_first_real_call(compiled: Any, counting: Callable[[Sequence[Any]], Any]) -> Any:
    """DDP compiles each piece of a graph for fake tensors, and calls it with them once."""
    counted = None

    @functools.wraps(compiled)
    def waiting(*args: Any) -> Any:
        nonlocal counted
        if counted is None and all_real(args):
            counted = counting(args)
        return (counted or compiled)(*args)

    return waiting


def _traced(
    captured: CapturedGraph,
    module: torch.fx.GraphModule,
    values: Sequence[Any],
    sizes: DynamicSizes,
) -> tuple[CapturedGraph, dict[int, int]]:
    if captured.skipped:
        return captured, {}
    try:
        require_room_for(values)
        graph, samples, places = convert(trace(module, values, sizes))
    except TooMuchToKeep as error:
        return replace(captured, skipped=str(error)), {}
    except Exception as error:
        return replace(captured, skipped=f"it cannot be traced again ({describe(error)})"), {}
    return replace(captured, graph=graph, samples=samples), places
