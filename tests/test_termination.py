import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil

from tests.support import python

STUCK = """
import sqlite3, subprocess, sys, threading
from tunesmith import termination
from tunesmith.workspace import workspace

termination._GRACE = 0.5
termination.exit_on_sigterm()
with workspace() as folder:
    child = subprocess.Popen(["sleep", "600"])
    locked = sqlite3.connect(sys.argv[1], timeout=600)
    threading.Timer(0.5, print, [child.pid, folder], {"flush": True}).start()
    locked.execute("BEGIN IMMEDIATE")
"""

AFTER_RAY = """
import asyncio, signal
from tunesmith.coordinator.session import run_on_cluster
from tunesmith.termination import exit_on_sigterm
from tunesmith.workspace import workspace

exit_on_sigterm()
with workspace() as folder:
    print(folder, flush=True)
    run_on_cluster(None, folder, lambda: asyncio.sleep(0))
    signal.raise_signal(signal.SIGTERM)
"""


def test_sigterm_still_cleans_up_once_ray_has_stopped(monkeypatch):
    monkeypatch.delenv("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", raising=False)  # another test's Ray
    job = python("-c", AFTER_RAY)
    assert job.returncode == 143, job.stderr
    assert not Path(job.stdout.strip()).exists()


def test_sigterm_ends_a_job_that_waits_for_a_lock_and_leaves_nothing_behind(db):
    with closing(sqlite3.connect(db)) as other:
        other.execute("BEGIN IMMEDIATE")
        job = subprocess.Popen([sys.executable, "-c", STUCK, db], stdout=subprocess.PIPE, text=True)
        try:
            pid, folder = job.stdout.readline().split()
            child = psutil.Process(int(pid))
            job.terminate()
            job.communicate(timeout=60)  # the child holds the pipe too
        finally:
            job.kill()
    assert job.returncode == 143
    assert not (child.is_running() and child.status() != psutil.STATUS_ZOMBIE)
    assert not Path(folder).exists()
