"""What CUDA graphs depend on, as far as a CPU shows it. tests/gpu/ records real ones."""

import gc
import weakref
from unittest import mock

import pytest
import torch
from torch._inductor import compile_fx

import tunesmith
from tests.compiler.test_dynamic import publish_range
from tests.support import capture, plan_with, publish
from tunesmith.compiler.caches import bypassing_caches


class Products(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = (torch.nn.Parameter(torch.randn(n, n + 1)) for n in (4, 5))

    def forward(self, x):
        return x @ self.first @ self.last


def compiles_of(step):
    """For each graph, what Inductor is told of CUDA graphs, fixed inputs and donated buffers."""
    told, stock = [], compile_fx._compile_fx_inner

    def recording(graph, inputs, **settings):
        donated = torch._guards.TracingContext.get().fw_metadata.bw_donated_idxs
        wanted = bool(settings["cudagraphs"]), torch._inductor.config.triton.cudagraphs
        told.append((wanted, list(settings["static_input_idxs"]), donated))
        return stock(graph, inputs, **settings)

    with mock.patch.object(compile_fx, "_compile_fx_inner", recording), bypassing_caches():
        step()
    return told


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_plan_changes_none_of_it_and_keeps_no_input_alive(db, dynamic):
    @tunesmith.rule(torch.ops.aten.mm)
    def with_addmm(a, b):
        used.append(True)
        return torch.addmm(a @ b, a, b, beta=0.0)

    def step():
        x = torch.randn(8, 4)
        inputs.append(weakref.ref(x))
        torch.compile(model, **mode)(x).backward(torch.ones(8, 6))

    model, inputs, used = Products(), [], []
    mode = {"mode": "reduce-overhead", "dynamic": dynamic}
    captured = capture(model, torch.randn(8, 4), **mode)
    plan = plan_with(captured, "with_addmm", "f32[8,5] f32[5,6]")
    publish_range(db, captured, plan, 4, 16) if dynamic else publish(db, captured, plan)
    forward, backward = compiles_of(step)
    assert forward[0] == (True, True) and len(forward[1]) == 2 and backward[2]
    used.clear()
    tunesmith.enable(db)
    assert compiles_of(step)[-2:] == [forward, backward] and used
    gc.collect()
    assert inputs[-1]() is None
