import pytest

from tests.support import services_for
from tunesmith.coordinator.subject import untuned_subjects
from tunesmith.coordinator.tuning import tune_subjects
from tunesmith.report.assemble import graph_reports


@pytest.fixture
def tune(db, pool, run):
    def tune(workload, **more):
        services = services_for(db, pool, **more)
        if subjects := untuned_subjects(workload, services.journal.database):
            run(tune_subjects(subjects, services))
        return graph_reports(services.journal.database, workload)

    return tune
