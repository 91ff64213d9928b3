"""The verdicts, on simulated clocks: noisy, drifting, and now and then disturbed."""

import random

from tunesmith.devices import device_type
from tunesmith.workers.race import Race


def wins(true_ratio, tries=300):
    luck = random.Random(0)
    drift = [1.0]

    def sampler(seconds):
        def sample():
            drift[0] *= luck.lognormvariate(0, 0.01)
            disturbance = 3 if luck.random() < 0.05 else 1
            return seconds * drift[0] * disturbance * luck.lognormvariate(0, 0.03)

        return sample

    verdicts = [Race([sampler(true_ratio), sampler(1)]).beats(0, [1], 0.03) for _ in range(tries)]
    return sum(verdicts) / tries


def test_a_tie_keeps_the_incumbent():
    assert wins(1.0) == 0
    assert wins(1.1) == 0


def test_a_real_gain_is_found():
    assert wins(0.85) > 0.98


def test_a_challenger_must_beat_every_rival():
    assert not Race([lambda: 2.0, lambda: 3.0, lambda: 1.0]).beats(0, [1, 2], 0.03)


def test_programs_take_turns_in_both_orders():
    calls = []
    Race([lambda name=name: calls.append(name) or 1.0 for name in "ab"]).run_to(2)
    assert calls == list("abba")


def test_one_bad_sample_does_not_end_a_screen():
    race = Race([iter([100.0, 1, 1, 1, 1]).__next__, lambda: 2.0])
    race.screen(0, 1)
    assert race.median(0) == 1


def noisy(seconds, luck, noise):
    return lambda: seconds * luck.lognormvariate(0, noise)


def test_three_percent_is_found_in_the_noise_of_an_h100():
    luck = random.Random(0)

    def verdicts(ratio):
        races = (Race([noisy(ratio, luck, 0.03), noisy(1, luck, 0.03)]) for _ in range(200))
        return sum(race.beats(0, [1], device_type("cuda").least_gain) for race in races)

    assert verdicts(1.0) < 2
    assert verdicts(1 / 1.03) > 190


def test_a_heat_drops_clear_losers_early_and_races_the_close_ones_on():
    luck = random.Random(0)
    race = Race([noisy(seconds, luck, 0.02) for seconds in (1.5, 1.02, 1.0, 2.0)])
    assert race.heat(range(3), 0.01) == 2
    slow, close, leader, baseline = map(len, race.samples)
    assert slow == 10 < close == leader == baseline
    assert race.against(2, 2) < race.against(1, 2) < race.against(0, 2)
