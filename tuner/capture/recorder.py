"""The capture handler: the program gets stock's code, and we get its graphs and call counts."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from tunesmith.capture.convert import convert
from tunesmith.capture.seen import Example, Seen
from tunesmith.capture.workload import CapturedGraph, Identity
from tunesmith.compiler.compilation import Compilation
from tunesmith.compiler.dynamic import DynamicSizes
from tunesmith.compiler.trace import private_copy, trace
from tunesmith.graph.samples import sample_of
from tunesmith.workers.errors import describe

Watch = Callable[[Sequence[Any]], None]


class Recorder:
    def __init__(self, after_call: Callable[[], None] = lambda: None) -> None:
        self.graphs: dict[Identity, CapturedGraph] = {}
        self.calls: Counter[Identity] = Counter()
        self.ran_backward: set[Identity] = set()
        self.seen: dict[Identity, Seen] = {}
        self._places: dict[Identity, dict[int, int]] = {}  # for input nodes, among the arguments
        self._after_call = after_call

    def __call__(self, compilation: Compilation) -> Any:
        if not compilation.is_from_dynamo:
            return compilation.stock()
        captured = CapturedGraph(
            compilation.name, compilation.key, compilation.target, compilation.options
        )
        module, sizes = private_copy(compilation.module), compilation.sizes
        compiled = compilation.stock()
        if (identity := captured.identity) not in self.graphs:
            self.graphs[identity], self._places[identity] = _traced(captured, compilation, module)
        captured = self.graphs[identity]
        watch = None if compilation.obstacle else self._watching_sizes(captured, sizes)
        return self._counting(captured, compiled, watch)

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

        def watch(args: Sequence[Any]) -> None:
            point = of_call(args)
            seen.add(
                point[:measured],
                lambda: Example(point, {i: sample_of(args[at]) for i, at in varying.items()}),
            )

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


def _traced(
    captured: CapturedGraph, compilation: Compilation, module: torch.fx.GraphModule
) -> tuple[CapturedGraph, dict[int, int]]:
    if obstacle := compilation.obstacle:
        return replace(captured, skipped=obstacle), {}
    try:
        graph, samples, places = convert(trace(module, compilation.inputs, compilation.sizes))
    except Exception as error:
        return replace(captured, skipped=f"it cannot be traced again ({describe(error)})"), {}
    return replace(captured, graph=graph, samples=samples), places
