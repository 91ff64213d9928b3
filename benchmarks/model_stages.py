"""What each of the processes that models.py starts does. It prints its result as JSON."""

import json
import os
import sys
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from unittest import mock

import torch
from suites import DEVICE, load
from torch._dynamo.utils import counters
from torch._inductor import list_mode_options
from torch._inductor.runtime.benchmarking import benchmarker

import tunesmith
from tunesmith.compiler.rewrites import Rewrites
from tunesmith.devices import device_type

WARM_UP_CALLS = 3  # CUDA graphs are recorded on the second call


class Model:
    def __init__(self, path, name, databases):
        torch.manual_seed(0)
        self._module, self._step = load(path, DEVICE).build(name)
        self._databases = databases
        self._functions = {"eager": self._module}

    def _compiled(self, peer):
        if peer not in self._functions:
            searches = peer == "max-autotune"
            options = list_mode_options("max-autotune-no-cudagraphs") if searches else {}
            # Dynamo shares code between equal options. The second changes no code, key or plan.
            options = {**options, "triton.cudagraphs": DEVICE == "cuda", "trace.debug_dir": peer}
            self._functions[peer] = torch.compile(self._module, dynamic=False, options=options)
        return self._functions[peer]

    def _run(self, function):
        torch.compiler.cudagraph_mark_step_begin()
        return self._step(function)

    def step(self, peer):
        self._run(self._compiled(peer))

    def compile(self, peer):
        """The first step's time, as kernels are benchmarked and backward is compiled in it."""
        device_type(DEVICE).synchronize()
        with (
            _counting(benchmarker, "benchmark_cpu", "benchmark_gpu") as benchmarks,
            _counting(Rewrites, "compile") as plans,
        ):
            started = time.perf_counter()
            if peer in self._databases:
                tunesmith.enable(self._databases[peer])
            self._run(function := self._compiled(peer))
            device_type(DEVICE).synchronize()
            seconds = time.perf_counter() - started
            for _ in range(WARM_UP_CALLS - 1):
                self._run(function)
        return {
            "seconds": seconds,
            "benchmarks": len(benchmarks),
            "plans": len(plans),
            "cudagraph_skips": counters["inductor"]["cudagraph_skips"],
            "torch": torch.__version__,
        }

    def results(self, peer):
        """What the model returns, then what the step does: for training, its gradients."""
        function, returned = self._compiled(peer), []

        def keeping(*args, **kwargs):
            returned.append(function(*args, **kwargs))
            return returned[-1]

        return returned, self._run(keeping)

    def floor(self, peer):
        """The sum of the floors of all the regions that `tunesmith profile` cuts a step into."""
        from tunesmith.capture.call import capture_calls
        from tunesmith.profile.ceilings import measure
        from tunesmith.profile.partition import regions_of
        from tunesmith.profile.roofline import demands_of
        from tunesmith.storage.ceilings import floor_of

        ceiling, total = cache(measure), 0.0
        for captured in capture_calls("step", partial(self.step, peer)).graphs:
            if captured.graph is None:
                return None
            for region in regions_of(captured.graph, defaultdict(float)):
                demands = demands_of(region.part.graph, captured.target)
                ceilings = {name: ceiling(name, captured.target) for name in demands}
                total += captured.calls * region.occurrences * floor_of(demands, ceilings)[0]
        return total


@contextmanager
def _counting(owner, *names):
    calls = []

    def counted(function):
        return lambda *args, **kwargs: calls.append(None) or function(*args, **kwargs)

    with ExitStack() as patches:
        for name in names:
            patches.enter_context(mock.patch.object(owner, name, counted(getattr(owner, name))))
        yield calls


def main(path, name, action, databases, *peers):
    with os.fdopen(os.dup(1), "w") as out:
        os.dup2(2, 1)  # what a model or a compiler prints is no part of the result
        json.dump(getattr(Model(path, name, json.loads(databases)), action)(*peers), out)


if __name__ == "__main__":
    # With no arguments, it builds what a machine needs before any C++ kernel.
    main(*sys.argv[1:]) if sys.argv[1:] else torch.compile(torch.sin)(torch.ones(64))
