"""When the workers start ahead of the capture's end. Whole jobs in tests/cli take that way too."""

import math
from types import SimpleNamespace

import pytest

from tunesmith.capture.announcements import Announcement
from tunesmith.coordinator import head_start
from tunesmith.coordinator.settings import Settings
from tunesmith.storage.database import Database
from tunesmith.storage.journal import Journal
from tunesmith.storage.records import PlanRecord
from tunesmith.target import Target
from tunesmith.workers.errors import ClusterError


@pytest.mark.parametrize(
    ("searched", "ray", "early_starts"), [(None, None, 1), ("all", None, 0), (None, "head:1", 0)]
)
def test_only_untuned_work_starts_a_private_ray_early_and_a_failure_loses_nothing(
    searched, ray, early_starts, db, tmp_path, monkeypatch
):
    target, attempts, polls = Target.current("cpu"), [], iter([False, False, True])
    plan = PlanRecord("graph", "forward", {}, searched)
    Journal(Database(db, writable=True), "earlier").publish(target, plan, [])

    def is_over():
        Announcement(target, "graph", is_kernel=False).leave_in(tmp_path)
        return next(polls)

    def overloaded(*arguments):
        attempts.append(arguments)
        raise ClusterError("Ray could not be started")

    monkeypatch.setattr(head_start, "_SPARE_BYTES_A_CORE", 0)
    monkeypatch.setattr(head_start, "run_on_cluster", overloaded)
    monkeypatch.setattr(head_start, "run_job", lambda workload, *_: f"tuned {workload}")
    capture = SimpleNamespace(is_over=is_over, workload="all of it")
    result = head_start.run_job_once_captured(capture, Settings(str(db), ray, math.inf), tmp_path)
    assert (result, len(attempts)) == ("tuned all of it", early_starts)
