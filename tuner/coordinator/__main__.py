"""The process that `process.job_apart` starts. Its workload comes on standard input."""

import json
import os
import pickle
import select
import signal
import sys
from functools import cached_property
from pathlib import Path

from tunesmith.errors import TunesmithError, explained
from tunesmith.termination import exit_on_sigterm
from tunesmith.workers.importing import lasting_imports
from tunesmith.workers.lifetime import die_with_parent

with lasting_imports():
    from tunesmith.capture.workload import Workload
    from tunesmith.coordinator.head_start import run_job_once_captured
    from tunesmith.coordinator.process import ANSWER, SETTINGS
    from tunesmith.coordinator.settings import Settings
    from tunesmith.report.result import Result


class _CallersCapture:
    def is_over(self) -> bool:
        return bool(select.select([sys.stdin], [], [], 0)[0])

    @cached_property
    def workload(self) -> Workload:
        sys.path.extend(entry for entry in pickle.load(sys.stdin.buffer) if entry not in sys.path)
        workload: Workload = pickle.load(sys.stdin.buffer)
        return workload


def _main(folder: Path) -> None:
    exit_on_sigterm()
    die_with_parent(signal.SIGTERM)
    settings = Settings(**json.loads(os.environ.pop(SETTINGS)))
    answer: Result | TunesmithError
    try:
        with explained():
            answer = run_job_once_captured(_CallersCapture(), settings, folder)
    except TunesmithError as error:
        answer = error
    except KeyboardInterrupt:  # before it had begun
        sys.exit(1)
    (folder / ANSWER).write_bytes(pickle.dumps(answer))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
