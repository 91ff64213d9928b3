"""Whole jobs, each with its own embedded Ray."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from tests.support import cli, python, rows, succeeded, write_script

# The script's own rule leaves a job several compiles still to do after its first trial.
SCRIPT = """
    import sys, torch, tunesmith
    from torch._dynamo.utils import counters
    from torch._inductor.utils import run_and_get_code

    @tunesmith.rule(torch.ops.aten._cdist_forward, params={"attempt": (1, 2, 3, 4)})
    def own_rule(a, b, p, mode, attempt):
        return (a[:, None] - b).abs().sum(-1) + attempt * 1e-30

    torch.set_num_threads(1)
    compiled = torch.compile(lambda a, b: torch.cdist(a, b, p=1))
    for rows in sys.argv[1:]:
        a, b = torch.randn(int(rows), 64), torch.randn(512, 64)
        result, (code,) = run_and_get_code(compiled, a, b)
        torch.testing.assert_close(result, torch.cdist(a, b, p=1))
    print("stock" if "= torch.ops.aten._cdist_forward.default(" in code else "tuned", end=" ")
    print("cached" if counters["aot_autograd"]["autograd_cache_hit"] else "compiled")
"""


@pytest.fixture
def script(tmp_path):
    return write_script(tmp_path, SCRIPT)


def trials(db):
    with suppress(sqlite3.OperationalError):
        return rows(db, "select stage, variant from trials order by id")
    return []  # no tables yet


def wait_for(condition, what):
    give_up = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < give_up, f"never saw {what}"
        time.sleep(0.1)


class RunningJob:
    """A job that has stored a trial."""

    def __init__(self, script, db):
        earlier = trials(db)
        self.process = subprocess.Popen(
            [sys.executable, "-m", "tunesmith", "tune", "--db", db, script, "256"],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        wait_for(lambda: trials(db) != earlier or self.process.poll() is not None, "a new trial")
        assert self.process.returncode is None, self.process.communicate()
        self._descendants = psutil.Process(self.process.pid).children(recursive=True)

    def assert_leaves_no_process(self):
        def is_gone(process):
            with suppress(psutil.NoSuchProcess):
                return process.status() == psutil.STATUS_ZOMBIE
            return True

        assert len(self._descendants) > 5
        wait_for(lambda: all(map(is_gone, self._descendants)), "every process end")


def test_a_killed_job_resumes_and_after_ctrl_c_its_plan_serves_new_processes(script, db):
    killed = RunningJob(script, db)
    killed.process.kill()
    killed.process.communicate()

    resumed = RunningJob(script, db)
    os.killpg(resumed.process.pid, signal.SIGINT)  # as a terminal does
    printed, progress = resumed.process.communicate()
    assert all(word in printed for word in (" changed", "whole graph", "Interrupted", "Time: "))
    assert (resumed.process.returncode, "starting workers" in progress) == (130, True)
    resumed.assert_leaves_no_process()
    screened = [variant for stage, variant in trials(db) if stage == "screen"]
    assert len(screened) == len(set(screened)) > 1

    def output(*arguments):
        return succeeded(cli(arguments[0], "--db", db, *arguments[1:]))

    with ThreadPoolExecutor() as beside:
        explaining = beside.submit(output, "explain", "--json", script, 256, 255)
        assert output("run", script, 256) == "tuned compiled\n"
        stock = beside.submit(python, script, 256)
        assert output("run", script, 256) == "tuned cached\n"
    assert succeeded(stock.result()) == "stock cached\n"
    hit, miss = json.loads(explaining.result())["graphs"]
    assert (hit["hit"], miss["hit"]) == (True, False)
    assert hit["sites"][0]["choice"].startswith(("broadcast_distance", "own_rule"))
    assert "has not been tuned with these" in miss["note"]
    assert "f32[255,64]" in miss["sites"][0]["site"]

    status = json.loads(output("status", "--json"))
    assert [run["ending"] for run in status["runs"]] == ["interrupted", None]
    assert "running or killed" in output("status")
    killed.assert_leaves_no_process()  # last, as some of Ray's take a while to notice
