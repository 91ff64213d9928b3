import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil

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
