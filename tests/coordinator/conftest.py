import pytest

from tests.support import services_for
from tunesmith.coordinator import tuning
from tunesmith.coordinator.layers import DECOMPOSITION
from tunesmith.coordinator.subject import untuned_subjects
from tunesmith.report.assemble import graph_reports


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
