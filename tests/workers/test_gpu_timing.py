"""Scenarios 15 and 16, on a simulated stopwatch and simulated readings of a GPU."""

import itertools

import pytest

from tunesmith.devices import cuda
from tunesmith.devices.cuda_events import QueuedCall
from tunesmith.workers import conditions, timers
from tunesmith.workers.race import Race


class SimulatedStopwatch:
    """A call returns the seconds that it takes on the host and on the GPU."""

    floor = 2.5e-6

    def span(self, call, delay):
        host, kernel = call()
        return self.floor + kernel + max(0, host - delay), host < delay


@pytest.mark.parametrize("kernel", [2e-6, 3e-6])
def test_neither_a_late_launch_nor_the_events_floor_is_timed(kernel):
    host = itertools.cycle([20e-6, 200e-6, 200e-6])  # a busy host
    timer = QueuedCall(SimulatedStopwatch(), lambda: (next(host), kernel), None, launching=20e-6)
    assert [timer.seconds() for _ in range(4)] == pytest.approx([kernel] * 4)


def test_a_program_that_is_always_late_is_not_retried_for_ever():
    calls = []
    timer = QueuedCall(SimulatedStopwatch(), lambda: calls.append(0) or (1.0, 1.0), None, 20e-6)
    for _ in range(10):
        timer.seconds()
    assert len(calls) == 12


def test_inputs_are_restored_before_every_timed_call():
    calls = []
    sample = timers.sampler(
        lambda: calls.append("call"), "cpu", "wall", restore=lambda: calls.append("restore")
    )
    sample()
    assert len(calls) > 4
    assert calls == ["restore", "call"] * (len(calls) // 2)


@pytest.mark.parametrize(
    ("readings", "repeated"),
    [
        ([(1980, []), (1965, [])], 0),
        ([(1980, []), (1410, ["power cap"])], 0),
        ([(345, []), (1980, [])], 10),
        ([(1980, []), (900, ["thermal"])], 20),  # for good, so it is given up on
    ],
)
def test_disturbed_rounds_are_repeated_a_few_times(monkeypatch, readings, repeated):
    states = itertools.chain(readings, itertools.repeat(readings[-1]))
    monkeypatch.setattr(
        cuda.TYPE,
        "conditions",
        lambda: dict(zip(["sm_mhz", "throttled"], next(states), strict=True)),
    )
    monkeypatch.setattr(conditions, "_latest", {})
    race = Race([itertools.count().__next__], conditions.Watch("cuda").was_disturbed)
    race.run_to(10)
    assert (race.repeated, race.samples) == (repeated, [list(range(repeated, repeated + 10))])
