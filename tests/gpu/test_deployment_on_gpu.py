"""Plans under real CUDA graphs, and in a package for a GPU."""

import zipfile
from unittest import mock

import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters

import tunesmith
from tests.compiler.test_dynamic import publish_range
from tests.support import capture, plan_with, publish, whole_problem
from tunesmith.capture.call import capture_calls
from tunesmith.codegen.harvest import harvest_afresh
from tunesmith.codegen.launch import launch_branch
from tunesmith.codegen.source import KernelSource
from tunesmith.lookup.plan import Plan
from tunesmith.rules.registry import registered

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


class Tiles(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.randn(4, 4, device="cuda"))

    def forward(self, x):
        scaled = x * self.scale
        return (scaled @ scaled).tanh()


def tiles(count, dynamic=False):
    x = torch.randn(count, 4, 4, device="cuda")
    if dynamic:
        torch._dynamo.mark_dynamic(x, 0)
    return x


def step(function, model, x):
    torch.compiler.cudagraph_mark_step_begin()
    y = function(x)
    return [each.detach().clone() for each in (y, *torch.autograd.grad(y.sum(), model.scale))]


def replays_in(function, *arguments):
    graphs = mock.patch.object(
        torch.cuda.CUDAGraph, "replay", autospec=True, side_effect=torch.cuda.CUDAGraph.replay
    )
    with graphs as replay:
        function(*arguments)
    return replay.call_count


@pytest.mark.parametrize("dynamic", [False, True])
def test_forward_and_backward_are_replayed_with_a_plan(db, dynamic):
    @tunesmith.rule(torch.ops.aten.bmm)
    def halved(a, b):  # wrong, so that it shows
        return (a[..., None] * b[:, None]).sum(2) / 2

    def steps():
        for _ in range(4):
            step(compiled, model, tiles(256, dynamic))

    torch.compiler.reset()
    model = Tiles()
    compiled = torch.compile(model, mode="reduce-overhead")
    (captured,) = capture_calls("steps", steps).graphs
    assert captured.calls == 4
    plan = plan_with(captured, "halved")
    publish_range(db, captured, plan, 64, 512) if dynamic else publish(db, captured, plan)
    tunesmith.enable(db)
    counters.clear()
    for count, factor in [(256, 0.5), (100, 0.5), (600, 1.0)][: 3 if dynamic else 1]:
        for _ in range(4):
            with torch.no_grad():
                model.scale.normal_()  # in place, which a recording must follow
            x = tiles(count, dynamic)
            expected = step(lambda x, by=factor: (by * (s := x * model.scale) @ s).tanh(), model, x)
            torch.testing.assert_close(step(compiled, model, x), expected, rtol=1e-3, atol=1e-3)
        assert replays_in(step, compiled, model, x) == 2
    assert not counters["inductor"]["cudagraph_skips"]


def test_a_package_has_the_plans_rule_and_launches(db, tmp_path):
    model, x = Tiles(), tiles(4096)
    program, package = torch.export.export(model, (x,)), str(tmp_path / "tiles.pt2")
    captured = capture(program)
    problem, plan = whole_problem(captured), plan_with(captured, "multiply_and_sum")
    kernels, _ = harvest_afresh(problem, problem.candidate(plan, registered()))
    sources = [kernel.problem.call.source for kernel in kernels]
    pins = {source.key: next(iter(launch_branch(source))) for source in sources}
    publish(db, captured, Plan({**plan.choices, **pins}))
    tunesmith.enable(db)
    pinning = mock.patch.object(
        KernelSource, "pinned", autospec=True, side_effect=KernelSource.pinned
    )
    with pinning as pinned:
        torch._inductor.aoti_compile_and_package(program, package_path=package)
    assert {call.args[0].key for call in pinned.call_args_list} == set(pins) != set()
    with zipfile.ZipFile(package) as files:
        (wrapper,) = (files.read(n) for n in files.namelist() if n.endswith("wrapper.cpp"))
    assert b"aoti_torch_cuda_bmm_out(" not in wrapper
    torch.testing.assert_close(torch._inductor.aoti_load_package(package)(x), model(x))
