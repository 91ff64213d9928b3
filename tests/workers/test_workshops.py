import asyncio
from contextlib import suppress
from unittest import mock

import pytest

from tunesmith.workers import workshops as module
from tunesmith.workers.errors import Lost, TrialError
from tunesmith.workers.workshops import Workshop, Workshops


@pytest.mark.parametrize(("seconds", "order"), [(0.01, ["started", "timed"]), (1e6, ["timed"])])
def test_a_cpu_waits_to_time_for_a_builders_imports_but_not_for_ever(seconds, order, monkeypatch):
    monkeypatch.setattr(module, "_IMPORTING_SECONDS", 0.3)
    workshops, shop, events = Workshops(), Workshop(sees_device=True), []

    async def warmed_up():
        await asyncio.sleep(seconds)
        events.append("started")

    async def both():
        starting = asyncio.create_task(workshops.start(shop, mock.Mock(warmed_up=warmed_up)))
        await asyncio.sleep(0)
        async with workshops.quiet(shop):
            events.append("timed")
        starting.cancel()
        with suppress(asyncio.CancelledError):
            await starting

    asyncio.run(both())
    assert events == order


def test_a_build_that_hangs_on_a_failed_gpu_is_not_blamed():
    workshops = Workshops()
    shop = Workshop(True, require_working_device=mock.AsyncMock(side_effect=Lost("it has failed")))
    workshops.add(shop, mock.Mock())

    async def build():
        async with workshops.builder(needs_device=True):
            raise TrialError("timeout", "it was still running")

    with pytest.raises(Lost):
        asyncio.run(build())
