"""Scenarios 12, 15 and 16, and shipped builds, on a real GPU."""

import gc
import time
from dataclasses import dataclass
from unittest import mock

import pytest
import torch

from tests.support import capture, whole_problem
from tunesmith.codegen.harvest import Marked, harvest
from tunesmith.codegen.launch import launch_branch
from tunesmith.codegen.problem import KernelCandidate
from tunesmith.devices import cuda
from tunesmith.target import Target
from tunesmith.workers import conditions, memory
from tunesmith.workers.bench import Bench
from tunesmith.workers.pool import Pool
from tunesmith.workers.protocol import Build, Programs
from tunesmith.workers.race import Race
from tunesmith.workers.timers import sampler

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


def spinning(cycles, host_seconds=0.0):
    def call():
        time.sleep(host_seconds)
        torch.cuda._sleep(cycles)

    return sampler(call, "cuda", "device")


def test_kernels_of_a_few_microseconds_are_told_apart_whatever_their_launch_costs():
    race = Race([spinning(4000, host_seconds=1e-4), spinning(6000)])  # 2 and 3 us at 2 GHz
    assert race.beats(0, [1], cuda.TYPE.least_gain)
    assert race.median(0) < 10e-6


def test_clocks_are_read_from_this_device():
    if cuda._nvml() is None:
        pytest.skip("NVML cannot be used here")
    reading = conditions.read("cuda")
    assert reading["sm_mhz"] > 0
    assert "throttled" in reading


@dataclass(frozen=True)
class Summer:
    key: str
    build_key = None

    def build(self):
        return Build()

    def load(self, artifact):
        def program(inputs):
            return [inputs[0].sum(-1)]

        return Programs(program, program)


@dataclass(frozen=True)
class Sums:
    rows: int
    device, timing, epsilon, special_cases = "cuda", "device", 2.0**-23, ()
    baseline = Summer("stock")

    def activate(self):
        pass

    def inputs(self, seed, *, timed=False):
        generator = torch.Generator("cuda").manual_seed(seed)
        return [torch.rand(self.rows, 1 << 16, device="cuda", generator=generator)]

    def reference(self, inputs, *, exact):
        return None


def test_inputs_that_fill_most_of_the_memory_are_tuned_with_their_copies_on_the_host():
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + (1 << 30)) / total)
    try:
        problem = Sums(rows=2400)  # 600 MB of the 1 GB
        with pytest.raises(torch.OutOfMemoryError):
            Bench(problem, b"")
        gc.collect()  # the error's frames hold the inputs
        bench = Bench(problem, b"", is_cramped=True)
        bench.load([(Summer("another"), b"")])
        outcome = bench.screen("another")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert (outcome.status, outcome.conditions["method"]) == ("ok", "cuda events")


def test_device_memory_is_flat_over_many_screens():
    bench = Bench(Sums(rows=4), b"")

    def held_after(screens):
        for number in range(screens):
            bench.keep_only(())
            bench.load([(Summer(str(number)), b"")])
            assert bench.screen(str(number)).status == "ok"
        return torch.cuda.memory_allocated()

    assert held_after(10) == held_after(2000)


def test_loading_a_shipped_kernel_compiles_nothing(monkeypatch, tmp_path):
    from triton.backends.nvidia.compiler import CUDABackend

    problem = whole_problem(capture(lambda x: x.sin(), torch.randn(1 << 16, device="cuda")))
    (kernel,) = harvest(problem, Marked.of(problem.baseline))
    call = kernel.problem.call
    candidate = KernelCandidate(call, next(iter(launch_branch(call.source))))
    bench, build = Bench(kernel.problem, b""), candidate.build()
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    torch._inductor.codecache.PyCodeCache.cache_clear()
    with mock.patch.object(CUDABackend, "make_ttir", side_effect=AssertionError):
        bench.load([(candidate, build.artifact)])
    assert bench.screen(candidate.key).status == "ok"


def test_a_worker_forked_from_warm_compilers_can_use_the_gpu(ray_address, run):
    with Pool(Target.current("cuda"), ["tunesmith.graph.problem"]) as pool:
        assert run(pool.inspect(memory.free_bytes, "cuda")) > 0
