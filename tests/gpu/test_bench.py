"""`tunesmith bench` on a real GPU. benchmarks/against_do_bench.py measures its accuracy."""

import json

import pytest
import torch

from tests.support import ROOT, cli, succeeded, write_script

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


def test_other_attention_is_right_and_work_that_events_would_miss_has_no_time(db, tmp_path):
    text = """
        import torch, tunesmith
        from torch.nn.functional import scaled_dot_product_attention as attention

        def plain(q, k, v):
            return (q @ k.mT / 8).softmax(-1) @ v

        def square(x):
            return x @ x

        def unjoined(x):
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                return x @ x

        heads = lambda: tuple(torch.randn(3, 2, 4, 256, 64, dtype=torch.bfloat16))
        tunesmith.benchmark(attention, heads, providers=[plain])
        tunesmith.benchmark(square, lambda: torch.randn(4096, 4096), providers=[square, unjoined])
        tunesmith.benchmark(torch.neg, lambda: torch.ones(8, device="cpu"), providers=["eager"])
    """
    printed = succeeded(cli("bench", write_script(tmp_path, text), "--json", "--db", db))
    rows = {row["provider"]: row for row in json.loads(printed)["measurements"]}
    assert (rows["plain"]["status"], rows["square"]["status"]) == ("ok", "ok")
    assert "another CUDA stream" in rows["unjoined"]["reason"]
    assert "--device cpu" in rows["eager"]["reason"]
