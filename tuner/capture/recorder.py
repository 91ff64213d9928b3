"""The capture handler: the program gets stock's code, and we get its graphs and call counts."""

import functools
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from tunesmith.capture.convert import convert
from tunesmith.capture.workload import CapturedGraph, Identity
from tunesmith.compiler.compilation import Compilation
from tunesmith.compiler.trace import private_copy, trace
from tunesmith.workers.errors import describe


class Recorder:
    def __init__(self, after_call: Callable[[], None] = lambda: None) -> None:
        self.graphs: dict[Identity, CapturedGraph] = {}
        self.calls: Counter[Identity] = Counter()
        self.ran_backward: set[Identity] = set()
        self._after_call = after_call

    def __call__(self, compilation: Compilation) -> Any:
        if not compilation.is_from_dynamo:
            return compilation.stock()
        captured = CapturedGraph(
            compilation.name, compilation.key, compilation.target, compilation.options
        )
        module = private_copy(compilation.module)
        compiled = compilation.stock()
        if captured.identity not in self.graphs:
            self.graphs[captured.identity] = _traced(captured, compilation, module)
        return self._counting(self.graphs[captured.identity], compiled)

    def _counting(self, captured: CapturedGraph, compiled: Any) -> Any:
        identity = captured.identity
        has_backward = bool(captured.graph and captured.graph.gradients)

        @functools.wraps(compiled)
        def counted(*args: Any) -> Any:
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
) -> CapturedGraph:
    if obstacle := compilation.obstacle:
        return replace(captured, skipped=obstacle)
    try:
        graph, samples = convert(trace(module, compilation.inputs))
    except Exception as error:
        return replace(captured, skipped=f"it cannot be traced again ({describe(error)})")
    return replace(captured, graph=graph, samples=samples)
