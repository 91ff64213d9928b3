"""Running a job in a process of its own, where Ray's settings cannot touch the caller."""

import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

from tunesmith.capture.workload import Workload
from tunesmith.coordinator.settings import Settings
from tunesmith.errors import TunesmithError, explained
from tunesmith.report.result import Result
from tunesmith.script.attach import MODE
from tunesmith.termination import exit_on_sigterm
from tunesmith.workers.errors import describe
from tunesmith.workers.lifetime import die_with_parent
from tunesmith.workspace import workspace

_ANSWER = "answer"


def run_apart(workload: Workload, settings: Settings) -> Result:
    """An interrupt is passed on to the job, and raised here once that has ended."""
    try:
        request = pickle.dumps(sys.path) + pickle.dumps((workload, settings))
    except Exception as error:
        raise TunesmithError(f"A rule cannot be sent to workers: {describe(error)}") from error
    with workspace() as folder:
        job = subprocess.Popen(
            [sys.executable, "-Pm", __name__, str(folder)],
            stdin=subprocess.PIPE,
            env={name: value for name, value in os.environ.items() if name != MODE},
            start_new_session=True,  # or a terminal's Ctrl-C would reach it twice
        )
        interrupted, unsent = False, request
        while job.returncode is None:
            try:
                job.communicate(unsent or None)
            except KeyboardInterrupt:
                interrupted, unsent = True, b""
                job.send_signal(signal.SIGINT)
            except SystemExit:  # it saves its work, and must not lose its folder first
                job.terminate()
                job.wait()
                raise
        if interrupted:
            raise KeyboardInterrupt
        if job.returncode:
            raise TunesmithError(f"The tuning process ended with exit code {job.returncode}.")
        answer: Result | TunesmithError = pickle.loads((folder / _ANSWER).read_bytes())
    if isinstance(answer, TunesmithError):
        raise answer
    return answer


def _main(folder: Path) -> None:
    from tunesmith.coordinator.job import run_job

    exit_on_sigterm()
    die_with_parent(signal.SIGTERM)
    sys.path.extend(entry for entry in pickle.load(sys.stdin.buffer) if entry not in sys.path)
    workload, settings = pickle.load(sys.stdin.buffer)
    answer: Result | TunesmithError
    try:
        with explained():
            answer = run_job(workload, settings, folder)
    except TunesmithError as error:
        answer = error
    (folder / _ANSWER).write_bytes(pickle.dumps(answer))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
