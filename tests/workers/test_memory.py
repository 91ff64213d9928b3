"""Scenarios 12 and 13. The small device is simulated, by a count of the inputs' bytes."""

import asyncio
import gc
import tracemalloc
import weakref
from dataclasses import dataclass

import psutil
import torch

from tests.workers.toy import Doubler, Doubling
from tunesmith.workers import contest as contests
from tunesmith.workers.contest import contest
from tunesmith.workers.errors import TrialError
from tunesmith.workers.inputs import SavedInputs
from tunesmith.workers.recent import Recent

_on_device = []  # weak references to every input that this process has made


@dataclass
class OnASmallDevice(Doubling):
    room: int  # sets of inputs

    def inputs(self, seed, *, timed=False):
        alive = (tensor for made in _on_device if (tensor := made()) is not None)
        if sum(bool(tensor.untyped_storage().nbytes()) for tensor in alive) >= self.room:
            raise torch.OutOfMemoryError("the simulated device is full")
        inputs = super().inputs(seed)
        _on_device.append(weakref.ref(inputs[0]))
        return inputs


def test_inputs_that_fill_the_device_are_kept_on_the_host_and_checks_still_work(compete):
    async def trials(seated):
        keys = ["spoils its input", "right", "partial"]
        screens = [await seated.screen(Doubler(key)) for key in keys]
        return *screens, await seated.duel(Doubler("right"), Doubler("stock"))

    outcomes = compete(trials, problem=OnASmallDevice(room=1))
    assert [outcome.status for outcome in outcomes] == ["ok", "ok", "wrong", "ok"]


def test_a_problem_is_refused_only_if_it_cannot_fit_alone(compete, pool):
    async def refusal(seated, room):
        async with contest(pool, OnASmallDevice(room), beside=seated) as other:
            try:
                await other.open()
            except TrialError as error:
                return error.reason

    async def trials(seated):
        return await refusal(seated, 2), await refusal(seated, 0), await seated.screen(Doubler("a"))

    crowded, too_large, first = compete(trials, problem=OnASmallDevice(room=2))
    assert crowded is None
    assert too_large.startswith("it does not fit in the device's memory, even alone")
    assert first.status == "ok"


def test_restored_inputs_still_share_their_memory():
    whole = torch.arange(8.0)
    saved = SavedInputs([whole[:6], whole[4:]], "cpu")
    whole.zero_()
    saved.vacate()
    front, back = saved.restored()
    front[-1] = -1
    assert (front.tolist(), back.tolist()) == ([0, 1, 2, 3, 4, -1], [4, -1, 6, 7])


@dataclass(frozen=True)
class Heavy(Doubler):
    def load(self, artifact):
        ballast = torch.ones(1 << 18)
        run = super().load(artifact).timed
        return super().load(artifact)._replace(timed=lambda inputs: (ballast, run(inputs))[1])


def resident_bytes():
    return psutil.Process().memory_info().rss


def test_memory_stays_flat_in_the_worker_and_the_coordinator(compete, pool, monkeypatch):
    monkeypatch.setattr(contests, "_BINARIES_REMEMBERED", 16)
    monkeypatch.setattr(pool.builds, "_done", Recent(16 << 16))

    async def after(seated, numbers):
        for number in numbers:
            keys = [f"{number}.{place}" for place in range(8)]
            await asyncio.gather(*(seated.screen(Heavy(key, binary=key)) for key in keys))
        gc.collect()
        ours = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/workers/*")])
        return sum(trace.size for trace in ours.traces), await pool.inspect(resident_bytes)

    async def trials(seated):
        return await after(seated, range(4)), await after(seated, range(4, 20))

    tracemalloc.start()
    try:
        (held, resident), (held_later, resident_later) = compete(trials)
    finally:
        tracemalloc.stop()
    assert held_later - held < 40e3  # an outcome is about 1 kB
    assert resident_later - resident < 32e6  # a program is 1 MB
