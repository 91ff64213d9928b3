"""One provider on one case, as a candidate for the workers."""

import pickle
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple
from unittest import mock

import torch
from torch import Tensor

from tunesmith.bench.cases import Case
from tunesmith.bench.harness import Harness
from tunesmith.bench.suite import EAGER, MAX_AUTOTUNE, TUNED, Function, Provider
from tunesmith.compiler import hook, triton_cache
from tunesmith.compiler.caches import collecting_artifacts
from tunesmith.compiler.compilation import Compilation
from tunesmith.compiler.measuring import WouldBenchmark, forbidding_benchmarks
from tunesmith.compiler.modes import compiled_apart, compiling_everything, noting_triton_kernels
from tunesmith.devices import device_type
from tunesmith.digest import digest
from tunesmith.lookup.outbox import outbox
from tunesmith.lookup.service import Lookup
from tunesmith.target import Target
from tunesmith.workers import memory, timers
from tunesmith.workers.errors import TrialError
from tunesmith.workers.protocol import Build, Programs
from tunesmith.workers.recent import Recent

NO_PLAN = "no plan, so this is default's code: run `tunesmith tune` on the suite"
_MOST_LOADED = 1024  # well above what one group of cases needs


class Loaded(NamedTuple):
    function: Function
    seconds: float  # of its first call
    remark: str | None
    written: Sequence[int]  # the inputs that it changes


class Artifact(NamedTuple):
    graphs: bytes
    kernels: bytes
    seconds: float
    is_whole: bool  # or the device has the rest to compile


_harnesses: Recent[Harness] = Recent(_MOST_LOADED)
_loaded: Recent[Loaded] = Recent(_MOST_LOADED)


def harness_of(case: Case, target: Target) -> Harness:
    if (harness := _harnesses.get(key := _key(case, target))) is None:
        harness = Harness(case.benchmark, case.shape, case.direction, target.device)
        _harnesses.put(key, harness)
    return harness


def _key(case: Case, target: Target) -> str:
    return digest(case.suite.key, case.name, case.direction, target.key)


@dataclass(frozen=True)
class ProviderCandidate:
    case: Case
    name: str | None  # None for the benchmark's own function
    target: Target
    database: str = field(repr=False)  # a URL, with its password
    builds_beside_device: ClassVar[bool] = True  # a build calls the provider

    @property
    def provider(self) -> Provider:
        return EAGER if self.name is None else self.case.benchmark.providers[self.name]

    @property
    def key(self) -> str:
        return digest(_key(self.case, self.target), self.provider != EAGER and self.name)

    @property
    def build_key(self) -> str:
        return self.key

    def build(self) -> Build:
        """By one real call, as only that shows what a function compiles. Nothing is timed then."""
        if not device_type(self.target.device).is_available():
            return Build()
        self.target.activate()
        started, loaded = time.perf_counter(), None
        with collecting_artifacts() as graphs, noting_triton_kernels() as kernels:
            # Builders share a GPU, so an autotuner would choose badly, and memory may be short.
            try:
                with suppress(WouldBenchmark), forbidding_benchmarks():
                    loaded = self._first_call()
            except Exception as error:
                if not TrialError.of(error).is_out_of_memory:
                    raise
        device_type(self.target.device).release_memory()
        seconds = loaded.seconds if loaded else time.perf_counter() - started
        shipped = triton_cache.to_build(kernels).artifact
        return Build(pickle.dumps(Artifact(b"".join(graphs), shipped, seconds, bool(loaded))))

    def load(self, artifact: bytes) -> Programs:
        loaded, harness = self.loaded(artifact), harness_of(self.case, self.target)
        restore = None
        if loaded.written:
            originals = harness.inputs(0)
            restore = partial(_restore, {at: originals[at] for at in loaded.written})
        return Programs(harness.timed(loaded.function), harness.checked(loaded.function), restore)

    def loaded(self, artifact: bytes) -> Loaded:
        """Once in a process, since every pass needs it."""
        if (loaded := _loaded.get(self.key)) is None:
            if built := _opened(artifact):
                triton_cache.install(built.kernels)
                if built.graphs:
                    torch.compiler.load_cache_artifacts(built.graphs)
            _loaded.put(self.key, loaded := self._first_call())
        return loaded

    def compile_seconds(self, artifact: bytes) -> float:
        built = _opened(artifact)
        rest = 0.0 if built and built.is_whole else self.loaded(artifact).seconds
        return rest + (built.seconds if built else 0.0)

    def _first_call(self) -> Loaded:
        harness, function = harness_of(self.case, self.target), self._function()
        inputs = harness.inputs(0)
        originals = [each.clone() for each in inputs]
        lookup = _CountingLookup(self.database) if self.provider == TUNED else None
        device_type(self.target.device).synchronize()
        with compiling_everything(), _looking_up(lookup, self.case.suite.path):
            seconds = timers.time_once(
                partial(harness.checked(function), inputs), self.target.device
            )
        written = [
            at for at, each in enumerate(inputs) if not memory.same_bits(each, originals[at])
        ]
        return Loaded(function, seconds, NO_PLAN if lookup and not lookup.hits else None, written)

    def _function(self) -> Function:
        provider, benchmark = self.provider, self.case.benchmark
        if not isinstance(provider, str):
            return provider
        if provider == EAGER:
            return benchmark.function
        searches = provider == MAX_AUTOTUNE
        return compiled_apart(benchmark.function, benchmark.name, provider, max_autotune=searches)


class _CountingLookup(Lookup):
    hits = 0

    def _for_every_call(self, compilation: Compilation, stored: list[Any]) -> Any:
        compiled = super()._for_every_call(compilation, stored)
        self.hits += len(stored)
        return compiled

    def stored_choices(self, target_key: str, graph_keys: list[str]) -> Any:
        stored = super().stored_choices(target_key, graph_keys)
        self.hits += len(stored)
        return stored


@contextmanager
def _looking_up(lookup: Lookup | None, suite: Path) -> Iterator[None]:
    """`tunesmith.enable` would make every other provider compile again."""
    previous = hook.set_handler("lookup", lookup)
    try:
        with mock.patch.object(sys, "argv", [str(suite)]):  # a miss names its program
            yield
    finally:
        hook.set_handler("lookup", previous)
        if lookup:
            lookup.withdraw()
            outbox.flush()  # or it would be written while something is timed


def _opened(artifact: bytes) -> Artifact | None:
    return pickle.loads(artifact) if artifact else None


def _restore(originals: dict[int, Tensor], inputs: Sequence[Tensor]) -> None:
    for at, original in originals.items():
        inputs[at].copy_(original)
