"""The arithmetic of a budget, on a simulated clock."""

import math
from types import SimpleNamespace

import pytest

from tunesmith.coordinator import clock as module
from tunesmith.coordinator.clock import Clock


@pytest.fixture
def now(monkeypatch):
    now = SimpleNamespace(seconds=0.0, monotonic=lambda: now.seconds)
    monkeypatch.setattr(module, "time", now)
    return now


@pytest.mark.parametrize("budget", [10, 30, 120, 7200])
def test_all_work_ends_within_a_tenth_of_the_budget_with_time_to_wind_up(now, budget):
    clock = Clock(budget)
    assert 0.8 * budget <= clock.cutoff < 1.1 * budget - 1
    now.seconds = min(budget, clock.cutoff)
    assert (clock.seconds_left, clock.may_start_trials, clock.may_confirm) == (0, False, False)


@pytest.mark.parametrize(("confirming", "search"), [(10, 75), (40, 60), (500, 40)])
def test_the_search_leaves_time_to_confirm_but_always_has_some(now, confirming, search):
    clock = Clock(100)
    clock.confirmation_seconds = confirming
    clock.begin_layer(1.0)
    assert clock.search_seconds_left == pytest.approx(search)


def test_with_no_budget_only_an_interrupt_ends_the_search(now):
    clock = Clock(math.inf)
    clock.begin_layer(0.5)
    now.seconds = 1e9
    assert clock.search_seconds_left == clock.cutoff == math.inf
    clock.interrupted = True
    assert clock.search_seconds_left == 0
