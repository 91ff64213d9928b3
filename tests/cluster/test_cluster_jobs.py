"""Jobs on a Ray cluster in network namespaces. One run of `tests.cluster.faults` serves all."""

import json
import os
import subprocess
import sys

import pytest

from tests.cluster import bed, faults, placement
from tests.storage import server
from tests.support import ROOT, succeeded


@pytest.fixture(scope="module")
def reports():
    if not (bed.can_be_made() and server.installed()):
        end = pytest.fail if os.environ.get("TESTS_NEED_NAMESPACES") == "1" else pytest.skip
        end("it needs root, iproute2 and PostgreSQL")
    options = ["--faults", str(len(faults.SHORT)), "--per-job", str(len(faults.SHORT))]
    command = [sys.executable, "-m", faults.__name__, *options, "--placement"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=1500)
    return [json.loads(line) for line in succeeded(run).splitlines()]


@pytest.fixture
def placed(reports):
    return reports[-1]


def test_a_job_passes_its_audit_after_each_kind_of_fault(reports):
    survived = reports[0]
    assert sorted(survived["faults"]) == sorted(fault.__name__ for fault in faults.SHORT)
    assert survived["runs"] >= 2


def test_trials_go_to_the_targets_model_and_a_node_with_no_gpu_builds(placed):
    first, second, plain, _ = placed["nodes"]
    assert (placed["holder"]["timers"], placed["other"]["timers"]) == ([first], [second])
    assert set(placed["holder"]["builders"]) == {first, plain}


def test_a_node_with_another_torch_is_named_and_left_out(placed):
    outdated, said = placed["nodes"][-1], placed["holder"]["said"]
    assert f"{outdated} (10.0.0.5) is left out: it has torch {placement.OLD_TORCH}, not" in said


def test_a_second_job_waits_for_the_device_and_says_so(placed):
    assert "other jobs may hold" in placed["rival"]["said"]
    assert (placed["shared"], placed["rival"]["timers"]) == (0, placed["holder"]["timers"])


def test_a_job_for_a_model_that_no_node_has_ends_and_says_what_each_has(placed):
    said = placed["hopeless"]["said"].splitlines()[-1]
    assert "has no usable unheard-of device" in said
    assert placement.OTHER_MODEL in said
