"""What each type of device must do. An accelerator's cases run where there is one."""

import json
import time
from dataclasses import replace
from operator import attrgetter
from typing import get_args

import pytest
import torch

from tunesmith.devices import DEVICES, Timing, device_type, is_accelerator
from tunesmith.target import Target
from tunesmith.workers import memory, timers

MEGABYTE = 1 << 20


@pytest.fixture(
    params=[pytest.param(d, marks=[pytest.mark.gpu] * is_accelerator(d)) for d in DEVICES]
)
def device(request):
    if not device_type(request.param).is_available():
        pytest.skip(f"no {request.param} device")
    return request.param


@pytest.mark.parametrize("name", DEVICES)
def test_its_constants_are_whole_even_where_it_is_absent(name):
    kind = device_type(name)
    assert kind.name == name
    assert 0 < kind.least_gain < 0.1
    assert kind.heat_size >= 2
    assert isinstance(kind.runs_triton, bool)
    assert bool(kind.visibility_variable) == is_accelerator(name)
    assert set(kind.timers) <= set(get_args(Timing))
    assert all(isinstance(attrgetter(each)(torch.backends), bool) for each in kind.switches)
    assert isinstance(attrgetter(kind.matmul_settings)(torch.backends).fp32_precision, str)


def test_it_works_and_its_tensors_lead_to_its_target(device):
    device_type(device).try_out()
    assert device_type(device).count() > 0
    tensors = torch.ones(1), torch.ones(1, device=device)
    assert Target.among(each.device for each in tensors) == Target.current(device)


def test_a_target_brings_its_settings_and_refuses_another_model(device):
    usual = Target.current(device)
    other = replace(usual, switches="", convolution_tf32=False, deterministic=True)
    try:
        other.activate()
        assert Target.current(device) == other
        with pytest.raises(RuntimeError, match="needs model another"):
            replace(usual, model="another").activate()
    finally:
        usual.activate()


def test_its_memory_is_read(device):
    def two_at_once():
        for _ in range(3):
            held = [torch.ones(MEGABYTE, dtype=torch.uint8, device=device) for _ in range(2)]
            held.clear()

    assert memory.peak_bytes(two_at_once, device) == 2 * MEGABYTE
    device_type(device).release_memory()
    assert memory.free_bytes(device) > 2 * MEGABYTE


def test_its_random_state_moves_only_when_it_draws(device):
    state = device_type(device).random_state
    before, _ = state(), torch.ones(8, device=device)
    assert torch.equal(before, state())
    torch.rand(8, device=device)
    assert not torch.equal(before, state())


def test_its_conditions_can_be_stored(device):
    reading = device_type(device).conditions()
    assert json.loads(json.dumps(reading)) == reading


@pytest.mark.parametrize("timing", get_args(Timing))
def test_each_timing_gives_seconds_and_says_how(device, timing):
    values = torch.ones(MEGABYTE, device=device)
    sample = timers.sampler(values.neg_, device, timing)
    started = time.perf_counter()
    assert 0 < sample() < time.perf_counter() - started
    assert timers.method(device, timing).keys() == {"method", "cache"}
