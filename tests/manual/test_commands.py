"""Every command that the README and the docs show, typed into a shell outside the checkout.

`make test-manual` runs these on a wheel. The pages share one database, and go in order.
"""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.storage import server as postgres

ROOT = Path(__file__).parents[2]
FIRST = ["README", "database", "bench", "triton", "search", "exchange"]
PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}

NOT_RUN = {
    r"make |pip install ": "they are how this is run",
    r"(\w+=\S+ )?python benchmarks/": "they take minutes or hours",
    r"docker |cd docker|\(umask |kubectl |sbatch |ray job |.* psql ": "see docs/operations.md",
    r".* vllm serve": "it is another project's",
    r"export ": "this test sets its own environment",
}
# What a reader would put in for their own, and smaller sizes.
FILLED_IN = {
    r"postgresql://\S+": '"$POSTGRES"',
    r"head:6379": '"$RAY"',
    r"curl 'localhost:8050": "curl --fail --noproxy '*' 127.0.0.1:$PORT'",
    r"tunesmith dashboard": r'\g<0> --port "$PORT"',
    r"--nproc-per-node \d+": "--nproc-per-node 2",
    r"fused_moe.py": r"\g<0> --experts 2 --top-k 1 --hidden 16 --intermediate 24 --tokens 1",
    r"mm-1\.csv": "my_kernel-*.csv",
    r"suite\.py --workload": r"operator_\g<0>",
    r"compare main branch": r"\g<0> --threshold 1000%",  # on a machine that is busy
}
UNDER_THE_INTERPRETER = {"triton", "exchange"}
NEEDS = {"database": ["cp plans.db node1.db", "cp plans.db node2.db"]}
PRINTS = {
    "README": ["Finished after", "_cdist_forward", "floor"],
    "bench": ["eager", "| "],
    "database": ["Wrote 1 plan", "added 1 plan"],
    "pending": ["pending", "tuned"],
    "triton": ["revoked"],
}


def commands_in(page):
    blocks = re.findall(r"^```console\n(.*?)^```", PAGES[page].read_text(), re.M | re.S)
    typed = [
        re.sub(r"\s+# .*", "", line) for b in blocks for line in re.findall(r"^\$ (.*)", b, re.M)
    ]
    return [line for line in typed if not any(re.match(start, line) for start in NOT_RUN)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return str(free.getsockname()[1])


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual") / "my project"
    shutil.copytree(Path(__file__).with_name("project"), folder)
    shutil.copytree(ROOT / "examples", folder / "examples")
    with postgres.running() as server:
        settings = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "TUNESMITH_DB": str(folder / "plans.db"),
            "OMP_NUM_THREADS": "1",
            "POSTGRES": server.new_database(),
            "PORT": free_port(),
            "PET_MASTER_PORT": free_port(),
            "PET_MASTER_ADDR": "127.0.0.1",
            "PET_LOCAL_ADDR": "127.0.0.1",
        }

        def start(command, **more):
            return subprocess.Popen(
                ["bash", "-c", command],
                cwd=folder,
                env=os.environ | settings | more,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )

        yield start


def is_for_ever(command):
    return "--watch" in command or command.startswith("tunesmith dashboard")


def stop(process):
    assert process.poll() is None, process.communicate()[0]
    process.terminate()
    printed, _ = process.communicate(timeout=60)
    assert process.returncode in (0, 143, -signal.SIGTERM) and "Traceback" not in printed, printed


@pytest.mark.parametrize(
    "page", [page for page in dict.fromkeys([*FIRST, *PAGES]) if commands_in(page)]
)
def test_the_commands_of(page, shell, request):
    more, printed = {"TRITON_INTERPRET": "1"} if page in UNDER_THE_INTERPRETER else {}, ""
    with ExitStack() as servers:
        for command in [*NEEDS.get(page, []), *commands_in(page)]:
            if "--ray" in command:
                more["RAY"] = request.getfixturevalue("ray_address")
            for pattern, value in FILLED_IN.items():
                command = re.sub(pattern, value, command)
            if page == "triton":
                command = command.replace("train.py", "kernel.py")
            started = time.monotonic()
            process = shell(command, **more)
            if is_for_ever(command):
                servers.callback(stop, process)
                assert process.stdout.readline().startswith("tunesmith: ")
                continue
            output, _ = process.communicate(timeout=600)
            print(f"$ {command}  # {time.monotonic() - started:.0f} s\n{output}")
            assert process.returncode == 0 and "Traceback" not in output
            printed += output
    assert [words for words in PRINTS.get(page, []) if words not in printed] == []
