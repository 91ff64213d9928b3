import asyncio

from tunesmith.workers.workshops import Workshop, Workshops


def test_a_cpu_times_nothing_while_a_builder_is_still_importing():
    workshops, shop, events = Workshops(), Workshop(sees_device=True), []

    async def start():
        with workshops.starting(shop):
            for _ in range(10):
                await asyncio.sleep(0)
            events.append("started")

    async def time():
        async with workshops.quiet(shop):
            events.append("timed")

    async def both():
        await asyncio.gather(start(), time())

    asyncio.run(both())
    assert events == ["started", "timed"]
