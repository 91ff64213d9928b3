import pytest
import torch

from tests.support import services_for
from tunesmith.coordinator import tuning
from tunesmith.coordinator.layers import DECOMPOSITION
from tunesmith.coordinator.subject import untuned_subjects
from tunesmith.report.assemble import graph_reports


@pytest.fixture(autouse=True)
def one_thread():
    """On a busy machine, threads that wait for each other hide even a many-fold gain."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def points():
    return torch.randn(256, 64), torch.randn(512, 64)


@pytest.fixture
def tune(db, pool, run, monkeypatch):
    """Only the layers under test are searched, as each trial takes seconds."""

    def tune(workload, layers=(DECOMPOSITION,), **more):
        monkeypatch.setattr(tuning, "layers_of", lambda _: list(layers))
        services = services_for(db, pool, **more)
        if subjects := untuned_subjects(workload, services.journal.database):
            run(tuning.tune_subjects(subjects, services))
        return graph_reports(services.journal.database, workload)

    return tune
