"""Recording what stock benchmarks, and replaying it, on a fake H100 whose timings are made up."""

from contextlib import ExitStack, contextmanager
from unittest import mock

import pytest
import torch
from torch._inductor import config
from torch._inductor.fx_passes import pad_mm
from torch._inductor.runtime.benchmarking import benchmarker
from torch._inductor.scheduler import Scheduler
from torch._inductor.select_algorithm import AlgorithmSelectorCache
from torch.nn import functional as F

from tests.compiler.fake_h100 import generate, move_to_cuda
from tests.support import capture, whole_problem
from tunesmith.codegen.measured import recording
from tunesmith.graph.problem import GraphCandidate
from tunesmith.lookup.plan import InvalidPlanError, Plan
from tunesmith.space.variant import Variant

pytest.importorskip("triton")
OPTIONS = {"max_autotune": True, "shape_padding": True}


@contextmanager
def made_up_timings(fused_time=0.1):
    """The last template is the fastest, if the product is square. Yields each thing timed."""
    timed = []

    def of_choices(cache, choices, *_, benchmark=None, **__):
        timed.append("choices")
        rows, columns = choices[0].layout.size
        best = [c for c in choices if "triton" in c.name][-1] if rows == columns else choices[0]
        return {choice: 1.0 if choice is best else 1.1 for choice in choices}

    def answering(name, answer):
        return lambda *_, **__: timed.append(name) or answer

    patches = [
        (AlgorithmSelectorCache, "lookup", of_choices),
        (AlgorithmSelectorCache, "make_precompile_fn", lambda *_, **__: dict),
        (AlgorithmSelectorCache, "log_results", mock.Mock()),
        (Scheduler, "compile_kernel", lambda *_, **__: (None, None)),
        (Scheduler, "benchmark_fused_nodes", answering("epilogue", (0.5, ""))),
        (Scheduler, "benchmark_codegened_module", answering("fused", (fused_time, ""))),
        (pad_mm, "can_pad", lambda a, b, *_: b.shape[1] % 8 > 0),
        (pad_mm, "is_mm_compute_bound", lambda *_: True),
        (pad_mm, "get_cached_should_pad", answering("padding", True)),
    ]
    with ExitStack() as stack:
        stack.enter_context(config.patch({"test_configs.max_mm_configs": 2}))
        for patch in patches:
            stack.enter_context(mock.patch.object(*patch))
        yield timed


@pytest.fixture(scope="module")
def graph():
    def model(x, square, odd):
        return F.relu(x @ square) @ odd

    inputs = (torch.randn(size, dtype=torch.bfloat16) for size in ((64, 32), (32, 64), (64, 35)))
    return move_to_cuda(capture(model, *inputs).graph)


def calls_in(code):
    """The calls, and each template's constants."""
    kept = (".run(", "extern_kernels.", ": tl.constexpr = ", "num_stages=")
    return [line for line in code.splitlines() if any(part in line for part in kept)]


def compiled(graph, choices, **timings):
    with made_up_timings(**timings) as timed, recording() as recorded:
        plan = Plan.from_json(Plan(choices).to_json())
        return calls_in(generate(graph, plan.rewrites({}), OPTIONS)), recorded, set(timed)


@pytest.mark.parametrize("fused_time", [0.1, 9.0])
def test_a_replay_makes_the_same_code_and_times_nothing(graph, fused_time):
    code, choices, timed = compiled(graph, {}, fused_time=fused_time)
    assert timed == {"padding", "choices", "epilogue", "fused"}
    assert any("_tem_" in line and "relu" in line for line in code) == (fused_time < 1)
    assert compiled(graph, choices, fused_time=1 / fused_time) == (code, choices, set())


def test_what_is_not_pinned_is_measured_as_stock_would(graph):
    code, choices, _ = compiled(graph, {})
    fewer = {key: variant for key, variant in choices.items() if variant.name != "fusion"}
    assert compiled(graph, fewer) == (code, choices, {"choices", "epilogue", "fused"})


@pytest.mark.parametrize(
    "variant",
    [Variant.of("padding", {"pad": 1}), Variant.of("split", {"rows": 12}), Variant("stock")],
)
def test_a_malformed_choice_makes_the_plan_invalid(variant):
    with pytest.raises(InvalidPlanError):
        Plan({"measured/0": variant}).rewrites({})


def test_a_build_that_would_benchmark_leaves_the_compile_to_the_device():
    candidate = whole_problem(capture(lambda x: x.T, torch.randn(2, 2))).baseline
    timing = mock.patch.object(GraphCandidate, "_compile", lambda _: benchmarker.benchmark_gpu(int))
    with timing:
        assert candidate.build().artifact == b""
