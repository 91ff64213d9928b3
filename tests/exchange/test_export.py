import json
from pathlib import Path

import pytest

from tests.exchange.entries import entry
from tunesmith.errors import TunesmithError
from tunesmith.handwritten.configs import UNSET
from tunesmith.target import INTERPRETED

H100 = "E=8,N=512,device_name=NVIDIA_H100_80GB_HBM3"
SGLANG = "configs/triton_3_6_0/"
BLOCKED = ["--dtype", "fp8_w8a8", "--block-shape", "128,128"]
FP8 = {"dtype": "float8_e4m3fn"}


@pytest.mark.parametrize(
    ("form", "stored", "options", "name"),
    [
        ("vllm", {}, [], H100),
        ("sglang", {}, [], SGLANG + H100),
        ("vllm", {"dtype": "float32"}, [], H100 + ",dtype=float32"),
        ("vllm", FP8, BLOCKED, H100 + ",dtype=fp8_w8a8,block_shape=[128,128]"),
        ("sglang", FP8, BLOCKED, SGLANG + H100 + ",dtype=fp8_w8a8,block_shape=[128, 128]"),
        (
            "sglang",
            {"dtype": "int8"},
            ["--dtype", "int8_w8a8", "--per-channel"],
            SGLANG + H100 + ",dtype=int8_w8a8,per_channel_quant=True",
        ),
        ("vllm", {"model": "NVIDIA H200 NVL"}, [], "E=8,N=512,device_name=NVIDIA_H200"),
        (
            "sglang",
            {"model": "NVIDIA H200 NVL"},
            [],
            SGLANG + "E=8,N=512,device_name=NVIDIA_H200_NVL",
        ),
        (
            "vllm",
            {"model": "NVIDIA H200" + INTERPRETED},
            [],
            "E=8,N=512,device_name=Triton_interpreter",
        ),
    ],
)
def test_a_file_has_the_name_and_keys_that_its_loader_reads(
    decide, command, tmp_path, form, stored, options, name
):
    decide({1: entry(OWN_SWITCH=True), 64: entry(64)}, **stored)
    command("export", "--format", form, tmp_path, *options)
    assert [*tmp_path.rglob("*.json")] == [tmp_path / f"{name}.json"]
    head = {"triton_version": "3.6.0"} if form == "vllm" else {}
    written = json.loads((tmp_path / f"{name}.json").read_text())
    assert written == {**head, "1": entry(), "64": entry(64)}


def test_a_users_entries_are_kept_and_replaced_only_when_forced(decide, command, tmp_path):
    decide({1: entry(), 64: entry(64)})
    decide({1: entry()}, E=4, N=512)
    file, export = tmp_path / f"{H100}.json", ("export", "--format", "vllm", tmp_path)
    theirs = {"triton_version": "3.4.0", "8": entry(kpack=2), "64": entry(32)}
    file.write_text(json.dumps(theirs))
    with pytest.raises(TunesmithError, match="other entries for 64 tokens"):
        command(*export)
    assert [json.loads(each.read_text()) for each in tmp_path.glob("*.json")] == [theirs]
    assert "Replaced the entries for 64 tokens" in command(*export, "--force")["notes"][0]
    assert json.loads(file.read_text()) == {**theirs, "1": entry(), "64": entry(64)}
    assert command(*export)["added"] == 0
    file.write_text("{damaged")
    with pytest.raises(TunesmithError, match="not valid JSON"):
        command(*export, "--force")
    assert file.read_text() == "{damaged"


def test_what_cannot_be_filed_is_named_and_the_rest_is_written(decide, command, tmp_path):
    decide({1: {"BLOCK": 8}}, name="copy")
    decide({1: entry()}, name="keyless", E=8)
    decide({1: entry()}, name="quantised", **FP8)
    decide({1: entry(32)}, dtype="float16")
    decide({1: entry()})
    done = command("export", "--format", "vllm", tmp_path)
    assert json.loads(Path(*done["files"]).read_text())["1"] == entry()
    reasons = ["Several decisions", "give --dtype", "key lacks N", "copy is left out"]
    assert all(why in note for why, note in zip(reasons, done["notes"], strict=True))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["vllm", "--kernel", "other"], "These have: moe"),
        (["vllm", "--dtype", "int8_w8a8"], "--dtype is one of"),
        (["vllm", "--dtype", "int8_w8a16"], "no int8 tensor"),
        (["vllm", "--dtype", "fp8_w8a8", "--block-shape", "128"], "two sizes"),
        (["sglang", "--dtype", "fp8_w8a8", "--block-shape", "64,64"], "does not divide"),
        (["python", "--run", "1"], "takes no --run"),
        (["landscape", "--run", "7"], "no run 7"),
    ],
)
def test_a_request_that_cannot_be_met_says_why(decide, command, tmp_path, options, message):
    decide({1: entry()}, **FP8)
    with pytest.raises(TunesmithError, match=message):
        command("export", tmp_path / "out", "--format", *options)
    assert not (tmp_path / "out").exists()


def test_python_gives_each_winner_once_in_a_list_for_each_device(decide, command, tmp_path):
    odd = {"B": 8, "SCALE": "0.5", "MODE": "a'b", "GONE": UNSET, "num_warps": 2, "maxnreg": 64}
    decide({1: entry(), 2: entry(), 4: odd}, model="GPU A", NOTE="\nraise SystemExit")
    decide({1: entry(32)}, model="GPU A" + INTERPRETED)
    file, scope = tmp_path / "configs.py", {}
    command("export", "--format", "python", file)
    exec(file.read_text(), scope)
    first, second = scope["MOE_GPU_A"]
    assert first.all_kwargs().items() >= entry().items()
    assert second.kwargs == {"B": 8, "MODE": "a'b", "SCALE": 0.5}
    assert (second.num_warps, second.maxnreg) == (2, 64)
    assert [each.kwargs["BLOCK_SIZE_M"] for each in scope["MOE_TRITON_INTERPRETER"]] == [32]
    file.write_text("mine")
    with pytest.raises(TunesmithError, match="--force"):
        command("export", "--format", "python", file)
    assert file.read_text() == "mine"
