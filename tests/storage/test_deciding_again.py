"""The real search and finals on stored trials, with a simulated device whose times are fixed."""

import asyncio
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.support import services_for
from tunesmith.coordinator import decide as deciding
from tunesmith.coordinator.stake import Stake
from tunesmith.coordinator.task import Task
from tunesmith.space.space import Branch, Space
from tunesmith.storage.records import TaskRecord
from tunesmith.target import Target
from tunesmith.workers.protocol import Baseline, Outcome

SECONDS = {"stock": 1.0, "wrong": 0.1, "best": 0.2, "second": 0.5, "slow": 2.0}


class Device:
    baseline = Baseline(SECONDS["stock"], None)

    def __init__(self):
        self.screened = []

    async def open(self):
        pass

    async def build(self, candidates):
        pass

    async def screen(self, name, **_):
        self.screened.append(name)
        if name == "wrong":
            return Outcome("wrong", "it differs")
        return Outcome("ok", None, SECONDS[name], SECONDS["stock"])

    async def duel(self, name, incumbent):
        outcome = Outcome("ok", None, SECONDS[name], SECONDS["stock"])
        return replace(outcome, beats_incumbent=SECONDS[name] < SECONDS[incumbent])


@pytest.fixture
def decide(db, monkeypatch):
    space = Space(tuple(Branch(name) for name in SECONDS if name != "stock"))
    record = TaskRecord("task", "site", "mm", {})
    task = Task(record, Target.current("cpu"), space, None, lambda variant: variant.name)

    async def run(device):
        monkeypatch.setattr(deciding, "contest", lambda *_, **__: nullcontext(device))
        services = services_for(db, SimpleNamespace(builders=1, builders_per_device=1))
        return await deciding.decide(task, services, Stake(), beside=device)

    def decide():
        decision = asyncio.run(run(device := Device()))
        return decision.variant["name"], sorted(device.screened)

    return decide


def test_no_search_returns_to_a_revoked_or_wrong_variant_even_after_pruning(decide, db, command):
    assert decide() == ("best", ["best", "second", "slow", "wrong"])
    command("prune", db, "--keep-days", 0)
    assert decide() == ("best", [])
    command("revoke", db, "--decision", 1)
    command("prune", db, "--keep-days", 0)
    assert decide() == ("second", ["second", "slow"])
    command("revoke", db, "--run", command("status", db)["runs"][0]["id"])
    assert decide() == ("stock", [])
