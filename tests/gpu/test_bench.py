"""`tunesmith bench` on a real GPU. benchmarks/against_do_bench.py measures its accuracy."""

import json

import pytest
import torch

from tests.support import ROOT, cli, succeeded

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


def timed(db, suite, *options):
    results = json.loads(succeeded(cli("bench", ROOT / suite, "--json", "--db", db, *options)))
    assert results["target"]["device"] == "cuda"
    for row in results["measurements"]:
        assert row["status"] == "ok", row["reason"]
        assert row["conditions"]["method"] == "cuda events"
        assert row["low_seconds"] <= row["seconds"] <= row["high_seconds"]
        assert row["roofline_share"] and row["peak_bytes"] and row["compile_seconds"]
    return {(row["direction"], row["provider"]) for row in results["measurements"]}


def test_a_triton_kernel_is_built_checked_and_timed_beside_compiled_code(db):
    cells = timed(db, "benchmarks/against_do_bench.py", "--only", "softmax rows=4096 width=1024")
    assert cells == {("forward", name) for name in ("eager", "default", "triton")}


def test_gradients_are_checked_and_timed(db):
    assert ("backward", "default") in timed(db, "examples/suite.py", "--only", "rows=1024")
