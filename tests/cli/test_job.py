"""Whole jobs, each with its own embedded Ray."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress

import psutil
import pytest

from tests.support import cli, python, succeeded, write_script

# The script's own rule leaves a job several compiles still to do after its first trial.
SCRIPT = """
    import sys, torch, tunesmith
    from torch._dynamo.utils import counters
    from torch._inductor.utils import run_and_get_code

    @tunesmith.rule(torch.ops.aten._cdist_forward, params={"attempt": (1, 2, 3)})
    def own_rule(a, b, p, mode, attempt):
        return (a[:, None] - b).abs().sum(-1) + attempt * 1e-30

    torch.set_num_threads(1)
    a, b = torch.randn(int(sys.argv[1]), 64), torch.randn(512, 64)
    result, (code,) = run_and_get_code(torch.compile(lambda a, b: torch.cdist(a, b, p=1)), a, b)
    torch.testing.assert_close(result, torch.cdist(a, b, p=1))
    print("stock" if "= torch.ops.aten._cdist_forward.default(" in code else "tuned", end=" ")
    print("cached" if counters["aot_autograd"]["autograd_cache_hit"] else "compiled")
"""


@pytest.fixture
def script(tmp_path):
    return write_script(tmp_path, SCRIPT)


def trials(db):
    query = "select stage, variant from trials order by id"
    with closing(sqlite3.connect(db)) as connection, suppress(sqlite3.OperationalError):
        return connection.execute(query).fetchall()
    return []  # no tables yet


def wait_for(condition, what):
    give_up = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < give_up, f"never saw {what}"
        time.sleep(0.1)


class RunningJob:
    """A job that has stored its first trial."""

    def __init__(self, script, db):
        self.process = subprocess.Popen(
            [sys.executable, "-m", "tunesmith", "tune", "--db", db, script, "256"],
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        wait_for(lambda: trials(db), "a stored trial")
        self._descendants = psutil.Process(self.process.pid).children(recursive=True)

    def assert_leaves_no_process(self):
        def is_gone(process):
            with suppress(psutil.NoSuchProcess):
                return process.status() == psutil.STATUS_ZOMBIE
            return True

        assert len(self._descendants) > 5
        wait_for(lambda: all(map(is_gone, self._descendants)), "every process end")


def test_a_killed_job_resumes_and_its_plan_serves_new_processes(script, db):
    job = RunningJob(script, db)
    job.process.kill()
    job.process.communicate()
    job.assert_leaves_no_process()

    resumed = cli("tune", "--db", db, script, 256)
    assert all(word in succeeded(resumed) for word in (" changed", "whole graph", "Finished"))
    assert "starting workers" in resumed.stderr
    finished = trials(db)
    screened = [
        variant for stage, variant in finished if stage == "screen" and "structure" not in variant
    ]
    assert len(screened) == len(set(screened)) == 4

    again = cli("tune", "--db", db, script, 256)
    assert "Nothing to do" in succeeded(again)
    assert "starting workers" not in again.stderr
    assert trials(db) == finished

    assert succeeded(cli("run", "--db", db, script, 256)) == "tuned compiled\n"
    assert succeeded(cli("run", "--db", db, script, 256)) == "tuned cached\n"
    assert succeeded(python(script, 256)) == "stock cached\n"

    (hit,) = json.loads(succeeded(cli("explain", "--json", "--db", db, script, 256)))["graphs"]
    assert hit["hit"]
    assert hit["sites"][0]["choice"].startswith(("broadcast_distance", "own_rule"))
    miss = succeeded(cli("explain", "--db", db, script, 255))
    assert "has not been tuned with these" in miss
    assert any("f32[255,64]" in line and "miss" in line for line in miss.splitlines())

    status = json.loads(succeeded(cli("status", "--json", "--db", db)))
    assert [run["ending"] for run in status["runs"]] == ["finished", None]
    assert "running or killed" in succeeded(cli("status", "--db", db))


def test_ctrl_c_confirms_and_keeps_what_was_found(script, db):
    job = RunningJob(script, db)
    os.killpg(job.process.pid, signal.SIGINT)  # as a terminal does
    assert "Interrupted" in job.process.communicate()[0]
    assert job.process.returncode == 130
    job.assert_leaves_no_process()
    assert succeeded(cli("run", "--db", db, script, 256)).startswith("tuned")
