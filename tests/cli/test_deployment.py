"""Plans reach every rank of torchrun, and a package that AOTInductor builds."""

import socket
import zipfile
from pathlib import Path

import psutil
import torch

import tunesmith
from tests.compiler.test_export import STOCK_CALL, exported
from tests.support import capture, cli, plan_with, publish, python, succeeded
from tunesmith.capture.folder import collect
from tunesmith.graph.samples import Kept
from tunesmith.script.launch import Script

TORCHRUN = "torch.distributed.run"
LOAD_AND_RUN = """
import sys, torch
sys.modules["tunesmith"] = None
package = torch._C._aoti.AOTIModelPackageLoader(sys.argv[1], "model", False, 1, -1)
torch.save(package.run([torch.arange(8)]), sys.argv[2])
"""


def two_ranks():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    addresses = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    return ["--nproc-per-node=2", *addresses, str(Path(__file__).with_name("ranks.py"))]


def test_ddp_and_fsdp_are_captured_stopped_and_looked_up_on_each_rank(tmp_path, db, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    endless = Script(TORCHRUN, [*two_ranks(), str(tmp_path)], is_module=True)
    assert not endless.capture(tmp_path, patience=1, keep_stdout_clear=False)
    ranks = [int(file.name.removeprefix("rank-")) for file in tmp_path.glob("rank-*")]
    assert len(ranks) == 2 and not (tmp_path / "half-trained").exists()
    for rank in filter(psutil.pid_exists, ranks):
        assert psutil.Process(rank).status() == psutil.STATUS_ZOMBIE

    piece, head, sharded = collect(tmp_path, "ranks").graphs
    assert head.graph.runs_backward
    for captured in (piece, sharded):
        assert any(isinstance(sample, Kept) for sample in captured.samples.values())
        publish(db, captured, plan_with(captured, "multiply_and_sum", "bmm"))
    printed = succeeded(cli("run", "--db", db, "-m", TORCHRUN, *two_ranks()))
    assert sorted(printed.splitlines()) == [f"rank {n} calls bmm 0 times" for n in (0, 0, 1, 1)]


def test_a_package_built_with_a_plan_runs_without_tunesmith(tmp_path, db):
    program, package = exported(), tmp_path / "tiles.pt2"
    captured = capture(program)
    publish(db, captured, plan_with(captured, "multiply_and_sum"))
    tunesmith.enable(db)
    quick = {
        "aot_inductor.compile_wrapper_opt_level": "O0",
        "aot_inductor.precompile_headers": False,
    }
    torch._inductor.aoti_compile_and_package(
        program, package_path=str(package), inductor_configs=quick
    )
    with zipfile.ZipFile(package) as files:
        (wrapper,) = (files.read(n) for n in files.namelist() if n.endswith("wrapper.cpp"))
    assert STOCK_CALL not in wrapper.decode()
    succeeded(python("-c", LOAD_AND_RUN, package, tmp_path / "results"))
    torch.testing.assert_close(
        torch.load(tmp_path / "results"), [program.module()(torch.arange(8))]
    )
