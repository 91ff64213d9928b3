import json
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from tunesmith.cli import app
from tunesmith.handwritten import stored
from tunesmith.handwritten.plan import Entry, KernelPlan
from tunesmith.space.ranges import SizeRange
from tunesmith.space.variant import Variant
from tunesmith.storage.database import Database
from tunesmith.storage.journal import Journal
from tunesmith.target import Target


@pytest.fixture
def command(db):
    """Runs it in this process, and returns its JSON."""

    def command(name, *arguments):
        given = [name, "--db", db, "--json", *arguments]
        return json.loads(
            CliRunner().invoke(app, [*map(str, given)], catch_exceptions=False).stdout
        )

    return command


@pytest.fixture
def decide(db):
    """Stores made-up winners, by token count, as if a GPU had been timed."""

    def decide(winners, model="NVIDIA H100 80GB HBM3", dtype="bfloat16", name="moe", **key):
        entries = [
            Entry({"M": n}, SizeRange.at((n,)), "", "", None, (Variant.of("config", won),), (1.0,))
            for n, won in winners.items()
        ]
        dtypes = {"gates": "torch.float32", "w": f"torch.{dtype}"}
        plan = KernelPlan(key or {"E": 8, "N": 512}, dtypes, name, tuple(entries))
        target = replace(Target.current("cpu"), device="cuda", model=model, triton="3.6.0")
        record = stored.plan_record(f"{name} {dtype} {key}", name, plan)
        Journal(Database(db, writable=True), "test").publish(target, record, [])

    return decide
