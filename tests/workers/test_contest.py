import asyncio
import os
import signal

import psutil
import pytest

from tests.workers.toy import Doubler, Doubling
from tunesmith.workers.contest import Limits, contest


@pytest.fixture
def compete(pool, run):
    async def go(trials, limits):
        async with contest(pool, Doubling(), limits) as seated:
            await seated.open()
            return await trials(seated)

    return lambda trials, limits=None: run(go(trials, limits))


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
