"""Running a job in a process of its own, where Ray's settings cannot touch the caller."""

import json
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from tunesmith.capture.announcements import Announcement
from tunesmith.capture.packing import packed
from tunesmith.capture.workload import Workload
from tunesmith.coordinator.settings import Settings
from tunesmith.errors import TunesmithError
from tunesmith.report.result import Result
from tunesmith.script.attach import MODE
from tunesmith.workers.errors import describe
from tunesmith.workspace import workspace

ANSWER = "answer"
SETTINGS = "TUNESMITH_SETTINGS"  # not a file, as they may hold a password


def run_apart(workload: Workload, settings: Settings) -> Result:
    with job_apart(settings) as job:
        return job.run(workload)


@contextmanager
def job_apart(settings: Settings) -> Iterator["JobApart"]:
    """It gets ready while the caller captures its workload."""
    with workspace() as folder:
        inherited = {name: value for name, value in os.environ.items() if name != MODE}
        process = subprocess.Popen(
            [sys.executable, "-Pm", "tunesmith.coordinator", str(folder)],
            stdin=subprocess.PIPE,
            env=inherited | {SETTINGS: json.dumps(asdict(settings))},
            start_new_session=True,  # or a terminal's Ctrl-C would reach it twice
        )
        with process:
            try:
                yield JobApart(process, folder)
            finally:
                process.terminate()  # it saves its work, and must not lose its folder first
                process.wait()


class JobApart:
    def __init__(self, process: "subprocess.Popen[bytes]", folder: Path) -> None:
        self._process, self._folder = process, folder

    def announce(self, announcement: Announcement) -> None:
        announcement.leave_in(self._folder)

    def run(self, workload: Workload) -> Result:
        """An interrupt is passed on to the job, and raised here once that has ended."""
        try:
            unsent = pickle.dumps(sys.path) + packed(workload)
        except Exception as error:
            raise TunesmithError(f"A rule cannot be sent to workers: {describe(error)}") from error
        interrupted, process = False, self._process
        while process.returncode is None:
            try:
                process.communicate(unsent or None)
            except KeyboardInterrupt:
                interrupted, unsent = True, b""
                process.send_signal(signal.SIGINT)
        if interrupted:
            raise KeyboardInterrupt
        if process.returncode:
            raise TunesmithError(f"The tuning process ended with exit code {process.returncode}.")
        answer: Result | TunesmithError = pickle.loads((self._folder / ANSWER).read_bytes())
        if isinstance(answer, TunesmithError):
            raise answer
        return answer
