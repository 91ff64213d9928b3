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
from operators import DEVICE, WARM_UP_CALLS, agrees, compiled, medians
from suites import load
from torch._dynamo.utils import counters
from torch._inductor import list_mode_options
from torch._inductor.runtime.benchmarking import benchmarker
from torch.utils._pytree import tree_leaves

import tunesmith
from tunesmith.compiler import hook
from tunesmith.workers.timers import synchronize

RACE_SECONDS = 10


class Model:
    def __init__(self, path, name, databases):
        torch.manual_seed(0)
        self._module, self._step = load(path, DEVICE).build(name)
        self._databases = databases

    def _compiled(self, peer):
        options = list_mode_options("max-autotune-no-cudagraphs") if peer == "max-autotune" else {}
        # Dynamo shares code between equal options. This one changes no code, cache key or plan.
        return compiled(self._module, **options, **{"trace.debug_dir": peer})

    def _run(self, function):
        torch.compiler.cudagraph_mark_step_begin()
        return self._step(function)

    def step(self, peer):
        self._run(self._compiled(peer))

    def compile(self, peer):
        """The first step's time, as kernels are benchmarked and backward is compiled in it."""
        synchronize(DEVICE)
        with _counting(benchmarker, "benchmark_cpu", "benchmark_gpu") as benchmarks:
            started = time.perf_counter()
            if peer in self._databases:
                tunesmith.enable(self._databases[peer])
            self._run(function := self._compiled(peer))
            synchronize(DEVICE)
            seconds = time.perf_counter() - started
            for _ in range(WARM_UP_CALLS - 1):
                self._run(function)
        return {"seconds": seconds, "benchmarks": len(benchmarks), "torch": torch.__version__}

    def race(self, *peers):
        """The first peer is stock, and the last is compared with it."""
        from tunesmith.compiler.rewrites import Rewrites
        from tunesmith.lookup.service import Lookup

        functions, skips = {}, {}
        with _counting(Rewrites, "compile") as plans:
            for peer in peers:
                # `enable` would make the peers before this one compile again.
                database = self._databases.get(peer)
                hook.set_handler("lookup", database and Lookup(database))
                functions[peer] = self._compiled(peer)
                for _ in range(WARM_UP_CALLS):
                    self._run(functions[peer])
                skips[peer] = counters["inductor"].pop("cudagraph_skips", 0)
        hook.set_handler("lookup", None)
        with torch.compiler.set_stance("fail_on_recompile"):
            seconds = medians([partial(self._run, f) for f in functions.values()], RACE_SECONDS)
            stock, tuned = (self._results(functions[peer]) for peer in (peers[0], peers[-1]))
        return {
            "seconds": dict(zip(peers, seconds, strict=True)),
            "right": agrees(
                self._results(self._module), stock, tuned, [*self._module.parameters()]
            ),
            "plans": len(plans),
            "cudagraph_skips": skips,
            "floor": self._floor(peers[0]) if peers[0] == "default" else None,
        }

    def _results(self, function):
        """What the model returns, then what the step does: for training, its gradients."""
        found = []

        def kept(values):
            found.extend(v.detach().clone() for v in tree_leaves(values) if torch.is_tensor(v))
            return values

        kept(self._run(lambda *args, **kwargs: kept(function(*args, **kwargs))))
        return found

    def _floor(self, peer):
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
        if result := getattr(Model(path, name, json.loads(databases)), action)(*peers):
            json.dump(result, out)


if __name__ == "__main__":
    # With no arguments, it builds what a machine needs before any C++ kernel.
    main(*sys.argv[1:]) if sys.argv[1:] else torch.compile(torch.sin)(torch.ones(64))
