"""A timer that a type of device names is used, with no change elsewhere."""

from tests.workers.toy import Doubler, Doubling
from tunesmith.devices import device_type
from tunesmith.workers.bench import Bench


class SimulatedTimer:
    method, floor = {"method": "simulated", "cache": "warm"}, 0.0

    def measurer(self, call, restore, launching):
        return lambda: 7.0 if _key_of(call) == "stock" else 3.0

    def times_the_host(self, call):
        return _key_of(call) == "waiting"


def _key_of(call):
    return call.func.__self__.key


def test_trials_use_it_for_its_timing_alone(monkeypatch):
    monkeypatch.setattr(device_type("cpu"), "timers", {"device": SimulatedTimer()})
    monkeypatch.setattr(Doubling, "activate", lambda _: None)
    bench = Bench(problem := Doubling(), b"built")
    bench.load([(Doubler(key), b"built") for key in ("right", "waiting")])
    assert bench.duel("waiting", "stock").conditions["method"] == "wall clock"
    problem.timing = "device"
    won = bench.duel("right", "stock")
    assert (won.seconds, won.baseline_seconds, won.conditions["method"]) == (3, 7, "simulated")
    assert "would break a CUDA graph" in bench.duel("waiting", "stock").reason
