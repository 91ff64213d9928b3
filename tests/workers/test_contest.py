import asyncio
import os
import signal

import psutil

from tests.workers.toy import Doubler, DoublingNaN
from tunesmith.workers.contest import Limits


def screen_all(*candidates):
    return lambda seated: asyncio.gather(*(seated.screen(candidate) for candidate in candidates))


def screen_in_order(*keys):
    async def trials(seated):
        return [await seated.screen(Doubler(key)) for key in keys]

    return trials


def test_what_an_earlier_trial_left_in_memory_does_not_fill_a_gap(compete):
    outcomes = compete(screen_in_order("partial", "right", "partial"))
    assert [outcome.status for outcome in outcomes] == ["wrong", "ok", "wrong"]


def test_a_fast_wrong_candidate_is_rejected_with_its_error_and_never_timed(compete):
    (outcome,) = compete(screen_in_order("miscompiled"))
    assert (outcome.status, outcome.seconds) == ("wrong", None)
    assert "differs from the reference by 0." in outcome.reason


def test_each_check_starts_from_the_same_inputs(compete):
    assert [o.status for o in compete(screen_in_order("spoils its input", "right"))] == ["ok", "ok"]


def test_a_crash_fails_that_trial_alone(compete):
    keys = ["right", "illegal access", "also right", "failing build", "right too"]
    outcomes = compete(screen_all(*map(Doubler, keys)))
    assert [outcome.status for outcome in outcomes] == ["ok", "crashed", "ok", "failed", "ok"]
    assert "SIGSEGV" in outcomes[1].reason
    assert outcomes[3].reason == "ValueError: no such tile"


def test_what_never_ends_is_killed_with_its_compiler_and_the_rest_go_on(compete, tmp_path):
    pid_file = tmp_path / "pid"
    candidates = [Doubler("endless build", str(pid_file)), Doubler("endless run"), Doubler("right")]
    outcomes = compete(screen_all(*candidates), Limits(build=3, run=3, multiple=1))
    assert [outcome.status for outcome in outcomes] == ["timeout", "timeout", "ok"]
    assert not any(
        process.pid == int(pid_file.read_text()) and process.status() != psutil.STATUS_ZOMBIE
        for process in psutil.process_iter()
    )


def test_a_duel_needs_a_clear_win_and_measures_memory(compete):
    async def duels(seated):
        pairs = [("right", "stock"), ("as slow as stock", "right"), ("greedy", "stock")]
        return [await seated.duel(*map(Doubler, pair)) for pair in pairs]

    win, loss, greedy = compete(duels)
    assert (win.beats_incumbent, loss.beats_incumbent) == (True, False)
    assert win.peak_bytes == win.baseline_peak_bytes
    assert greedy.peak_bytes > 40 * greedy.baseline_peak_bytes


def test_a_dead_actor_is_replaced_and_no_candidate_is_blamed(compete, pool):
    async def trials(seated):
        zygote = await pool.inspect(os.getppid)
        psutil.Process(zygote).parent().send_signal(signal.SIGKILL)
        return await seated.screen(Doubler("right"))

    assert compete(trials).status == "ok"


def test_an_ordinary_error_does_not_cost_the_process(compete, pool):
    async def trials(seated):
        before = await pool.inspect(os.getpid)
        outcomes = await screen_all(Doubler("too much shared memory"), Doubler("right"))(seated)
        return outcomes, before == await pool.inspect(os.getpid)

    (refused, right), is_same_process = compete(trials)
    assert (refused.reason, refused.build) == ("MemoryError: out of resource", {"registers": 32})
    assert right.status == "ok"
    assert is_same_process


def test_a_time_comes_with_how_it_was_taken_and_the_pool_counts_it(compete, pool):
    before = pool.spent()
    (outcome,) = compete(screen_in_order("right"))
    assert sorted(outcome.samples)[2] == outcome.seconds
    assert outcome.spread >= 0
    assert {"method": "wall clock", "cache": "warm", "threads": 1}.items() <= (
        outcome.conditions.items()
    )
    grown = {name for name, seconds in pool.spent().items() if seconds > before[name]}
    assert grown == {"building", "setting up", "loading", "checking", "timing"}


def test_a_binary_is_timed_once_but_still_meets_special_values(compete):
    async def trials(seated):
        twins = [Doubler(key, binary="same") for key in ("right", "hides NaN")]
        return *await screen_all(*twins)(seated), await seated.screen(twins[1], special=True)

    first, second, special = compete(trials, problem=DoublingNaN())
    assert first.samples == second.samples
    assert sum("repeats_binary" in each.conditions for each in (first, second)) == 1
    assert special.reason.startswith("with NaN in its inputs")


def test_a_heat_ranks_the_right_ones_whatever_the_others_do(compete):
    keys = [
        "as slow as stock",
        "illegal access",
        "right",
        "miscompiled",
        "failing build",
        "slowish",
    ]
    slow, crashed, fast, wrong, failed, middle = compete(lambda s: s.heat([*map(Doubler, keys)]))
    assert [each.status for each in (crashed, wrong, failed)] == ["crashed", "wrong", "failed"]
    assert fast.seconds < middle.seconds < slow.seconds
    assert fast.baseline_seconds == middle.baseline_seconds == slow.baseline_seconds
