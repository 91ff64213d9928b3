"""Who is blamed when a worker goes, and who gets a device. The trials are simulated."""

import asyncio
import os
import signal
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType

import psutil
import pytest

from tests.cluster.simulated import Replayed, ReplayedProblem, SimulatedTarget, use_device
from tunesmith.target import Target, one_of_each_kind
from tunesmith.workers import roster
from tunesmith.workers.contest import contest
from tunesmith.workers.errors import ClusterError, TrialError
from tunesmith.workers.nodes import Node
from tunesmith.workers.pool import Pool
from tunesmith.workers.shares import Share, shares_of

CPU = SimulatedTarget("cpu", threads=1)


@pytest.fixture(scope="module")
def light_pool(ray_address):
    with Pool(CPU) as pool:
        yield pool


def test_a_trial_that_is_killed_from_outside_runs_again(light_pool, run, tmp_path):
    @dataclass(frozen=True)
    class Preempted(Replayed):
        def build(self):
            for number in (signal.SIGKILL, signal.SIGTERM):
                if not (mark := tmp_path / number.name).exists():
                    mark.touch()
                    os.kill(os.getpid(), number)
            return Replayed.build(self)

    async def screen():
        async with contest(light_pool, ReplayedProblem("cpu", Replayed("stock", (1e-4,)))) as seat:
            await seat.open()
            return await seat.screen(Preempted("preempted", (1e-4,)))

    assert run(screen()).status == "ok"
    assert len(list(tmp_path.iterdir())) == 2


def test_work_that_ends_each_actor_it_meets_is_blamed_alone(light_pool, run, tmp_path):
    def end_the_actor():
        with Path(tmp_path, "runs").open("a") as runs:
            runs.write(".")
        psutil.Process().parent().parent().kill()
        signal.pause()

    async def both():
        work = map(light_pool.inspect, (end_the_actor, os.getpid))
        return await asyncio.gather(*work, return_exceptions=True)

    guilty, neighbour = run(both())
    assert (type(guilty), guilty.status, type(neighbour)) == (TrialError, "crashed", int)
    assert (tmp_path / "runs").read_text() == "..."


def test_a_module_that_a_node_lacks_is_not_held_against_a_variant(light_pool, run, monkeypatch):
    monkeypatch.setitem(sys.modules, "only_here", module := ModuleType("only_here"))
    exec("def helper(): pass", vars(module))
    with pytest.raises(ClusterError, match=r"cannot import only_here.*--working-dir"):
        run(light_pool.inspect(module.helper))


def test_two_jobs_never_time_on_one_cpu(light_pool, run):
    """It ends the module's pool, so it comes last of those that use it."""

    async def take_turns():
        await light_pool.ready()
        with Pool(CPU) as second:
            asking = asyncio.ensure_future(second.inspect(os.getpid))
            while "other jobs may hold" not in second.account() and not asking.done():
                await asyncio.sleep(0.1)
            early, _ = await asyncio.wait([asking], timeout=4)
            light_pool.__exit__()
            return early, await asking

    early, pid = run(take_turns())
    assert not early
    assert pid != os.getpid()


@pytest.mark.parametrize("fails_in_build", [False, True])
def test_no_variant_is_blamed_for_a_gpu_that_has_failed(
    ray_address, run, monkeypatch, tmp_path, fails_in_build
):
    @dataclass(frozen=True)
    class Variant(Replayed):
        builds_beside_device = True

        def build(self):
            if self.key == "guilty":
                raise RuntimeError("CUDA error: an illegal memory access")
            if fails_in_build:
                use_device()
            return Replayed.build(self)

    free, failure, said = {"num_cpus": 0}, tmp_path / "failure", asyncio.Queue()
    monkeypatch.setattr(roster, "shares_of", lambda *_: [Share(free, [free])])
    target = SimulatedTarget("cuda", failure=str(failure))

    async def trials(pool):
        async with contest(pool, ReplayedProblem("cuda", Replayed("stock", (1e-4,)))) as seated:
            await seated.open()
            assert (await seated.screen(Variant("guilty", (1e-4,)))).status == "failed"
            with pytest.raises(TrialError, match="SIGABRT"):
                await pool.inspect(os.abort)
            failure.touch()
            innocent = asyncio.ensure_future(seated.screen(Variant("innocent", (1e-4,))))
            news = asyncio.ensure_future(said.get())
            await asyncio.wait([innocent, news], timeout=60, return_when=asyncio.FIRST_COMPLETED)
            assert innocent.cancel(), innocent.result()  # it waits for another device
            return news.result()

    with Pool(target, say=said.put_nowait) as pool:
        assert "is left out: its device has failed (RuntimeError: CUDA" in run(trials(pool))


@pytest.mark.parametrize(
    ("device", "cores", "gpus", "builders"),
    [
        ("cuda", 200, 8, [24] * 8),
        ("cuda", 128, 0, [32]),
        ("cuda", 0, 2, [1, 1]),
        ("cpu", 4, 2, [4]),
    ],
)
def test_each_device_has_a_builder_that_waits_for_no_core(device, cores, gpus, builders):
    shares = shares_of(Node("id", "host", "10.0.0.2", cores, gpus), SimulatedTarget(device))
    assert [len(share.builders) for share in shares] == builders
    assert all(share.builders[0]["num_cpus"] == 0 for share in shares if share.device)


def test_each_model_gets_one_pool_and_gpus_come_first():
    few = replace(Target.current("cpu"), threads=1)
    many = replace(few, threads=8)
    gpus = [replace(few, device="cuda", model=model, threads=None) for model in ("H100", "A100")]
    assert one_of_each_kind([many, few, *gpus, gpus[0]]) == [*gpus, many]
