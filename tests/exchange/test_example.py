import json
import runpy
from pathlib import Path

import pytest
import torch
import triton

from tests.support import ROOT, cli, succeeded
from tunesmith.compiler import triton_launch
from tunesmith.replay.landscape import read_landscape

EXAMPLE = ROOT / "examples/fused_moe.py"
TINY = ["--experts", 2, "--top-k", 1, "--hidden", 16, "--intermediate", 24, "--tokens", 1]


def test_it_is_tuned_exported_and_imported_under_the_interpreter(command, db, tmp_path):
    environment = {"TRITON_INTERPRET": "1"}
    printed = succeeded(cli("tune", "--db", db, "--json", EXAMPLE, *TINY, env=environment))
    (site,) = json.loads(printed)["graphs"][0]["sites"]
    done = command("export", "--format", "sglang", tmp_path)
    file = Path(*done["files"])
    assert file.name == "E=2,N=24,device_name=Triton_interpreter.json"
    assert "nothing about a GPU" in done["notes"][0]
    written = json.loads(file.read_text())["1"]
    assert {f"{axis}={value}" for axis, value in written.items()} == {*site["choice"].split()[1:]}
    assert command("import", tmp_path)["added"] == 1
    assert read_landscape(Path(*command("export", "--format", "landscape", tmp_path)["files"]))


@pytest.mark.parametrize("is_up", [True, False])
def test_it_compiles_for_sm_90_to_tensor_core_products(is_up, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel = runpy.run_path(str(EXAMPLE))["expert_product"]
    values, indices = torch.empty(16, dtype=torch.bfloat16), torch.empty(16, dtype=torch.int64)
    args = values, values, values, indices, indices.int(), 64, 60, 1408, 2048, 6, is_up
    config = triton.Config({f"BLOCK_SIZE_{side}": 64 for side in "MNK"} | {"GROUP_SIZE_M": 8})
    h100 = triton_launch.Gpu("cuda", 90, 32, 232448)
    assert (
        "wgmma" in triton_launch.compiled_for(h100, kernel, config, args, {"grid": (1,)}).asm["ptx"]
    )
