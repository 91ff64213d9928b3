import signal
from pathlib import Path

from tests.support import python
from tunesmith.workspace import workspace


def test_the_folder_is_private_and_goes_with_its_job():
    with workspace() as folder:
        assert folder.stat().st_mode & 0o777 == 0o700
    assert not folder.exists()


def test_a_killed_jobs_folder_is_removed_by_the_next_and_a_live_ones_is_not():
    code = """
import os
from tunesmith.workspace import workspace
with workspace() as folder:
    print(folder, flush=True)
    os.kill(os.getpid(), 9)
"""
    with workspace() as live:
        killed = python("-c", code)
        abandoned = Path(killed.stdout.strip())
        assert killed.returncode == -signal.SIGKILL
        assert abandoned.exists()
        with workspace():
            assert live.exists()
            assert not abandoned.exists()
