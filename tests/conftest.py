import asyncio
import os
from contextlib import nullcontext
from unittest import mock

import pytest

from tunesmith.workspace import workspace

# Before anything can import Ray, in this process or another that a test starts.
os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """No test reads or writes the user's database or compile caches."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.mktemp("inductor")))
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        patch.delenv("TUNESMITH_DB", raising=False)
        yield


@pytest.fixture(autouse=True)
def fresh_state(monkeypatch):
    import torch

    import tunesmith
    from tunesmith.rules import registry

    registry.registered()  # so that a test can take the built-in rules away
    monkeypatch.setattr(registry, "_registry", {})
    torch.manual_seed(0)
    yield
    tunesmith.disable()


@pytest.fixture
def db(tmp_path):
    return tmp_path / "plans.db"


@pytest.fixture(scope="session")
def ray_address(private_folders):
    from tunesmith.workers.cluster import cluster

    with workspace() as folder, cluster(None, folder):
        import ray

        yield ray.get_runtime_context().gcs_address


@pytest.fixture(scope="session")
def run():
    """Runs a coroutine on the one loop that the shared pool belongs to."""
    with asyncio.Runner() as runner:
        yield runner.run


@pytest.fixture(scope="session")
def pool(ray_address, run):
    from tunesmith.coordinator.job import PRELOAD
    from tunesmith.target import Target
    from tunesmith.workers import roster
    from tunesmith.workers.pool import Pool
    from tunesmith.workers.shares import Share, shares_of

    shared, nothing = Target.current("cpu"), {"num_cpus": 0}

    def shares(node, target):
        """It reserves nothing, or other jobs on the tests' Ray would wait for the last test."""
        free = [Share(nothing, [nothing] * node.cores)]
        return free if target is shared else shares_of(node, target)

    with mock.patch.object(roster, "shares_of", shares), Pool(shared, PRELOAD) as started:
        yield started


@pytest.fixture
def lend_pool(pool, run, monkeypatch):
    """Has a module's jobs use the shared pool, where they would start a cluster."""

    from tunesmith.coordinator import session

    def lend(module):
        monkeypatch.setattr(session, "cluster", lambda *_: nullcontext())
        monkeypatch.setattr(module, "Pool", lambda *_: nullcontext(pool))
        monkeypatch.setattr(asyncio, "run", run)

    return lend
