"""Sharing builds, and giving up on them, with real workers."""

import asyncio
import math
import time

import pytest

from tests.workers.toy import Doubler, Doubling
from tunesmith.workers import patience
from tunesmith.workers.contest import contest
from tunesmith.workers.errors import OutOfTime


@pytest.mark.parametrize(("key", "status"), [("right", "ok"), ("failing build", "failed")])
def test_one_build_serves_every_contest(compete, pool, tmp_path, key, status):
    log = tmp_path / "log"
    shared = Doubler(key, build_key=str(log), build_seconds=0.1, log=str(log))

    async def trials(seated):
        async with contest(pool, Doubling(), beside=seated) as other:
            await other.open()
            at_once = await asyncio.gather(seated.screen(shared), other.screen(shared))
            return [*at_once, await other.screen(shared)]

    outcomes = compete(trials)
    assert [outcome.status for outcome in outcomes] == [status] * 3
    assert log.read_text().splitlines() == [key]
    assert status == "failed" or all(outcome.build_seconds >= 0.1 for outcome in outcomes)


def test_the_deadline_ends_a_trials_build_and_is_held_against_nobody(compete, pool):
    slow = Doubler("right", build_key="meets the deadline", build_seconds=1.0)

    async def trials(seated):
        pool.build_deadline = time.monotonic() + 0.1
        try:
            with pytest.raises(OutOfTime):
                await seated.screen(slow)
            await pool.build(Doubler("not a trial"))
        finally:
            pool.build_deadline = math.inf
        return await seated.screen(slow)

    assert compete(trials).status == "ok"


def test_a_cancelled_trial_leaves_its_build_to_the_others(compete):
    slow = Doubler("right", build_seconds=0.3)

    async def trials(seated):
        first, second = (asyncio.create_task(seated.screen(slow)) for _ in range(2))
        await asyncio.sleep(0.1)
        first.cancel()
        return await second

    assert compete(trials).status == "ok"


def test_a_compile_far_slower_than_its_kind_is_cut_off(compete, monkeypatch):
    monkeypatch.setattr(patience, "_LEAST_SECONDS", 0.3)

    def slow(kind):
        return Doubler(f"slow {kind}", build_kind=kind, build_seconds=0.6)

    async def trials(seated):
        await seated.build([Doubler(str(number), build_kind="rule") for number in range(48)])
        cut, other_kind = [await seated.screen(slow(kind)) for kind in ("rule", "template")]
        return cut, other_kind, await seated.screen(slow("rule"), patient=True)

    cut, other_kind, waited_for = compete(trials)
    assert (cut.status, other_kind.status, waited_for.status) == ("timeout", "ok", "ok")
    assert "cut off" in cut.reason
