import pickle

import pytest

from tests.handwritten.kernels import captured
from tunesmith.coordinator.kernel_subject import untuned_kernels
from tunesmith.storage.database import Database


@pytest.fixture
def task_of(db):
    def task_of(program):
        workload = pickle.loads(pickle.dumps(captured(program)))
        (subject,) = untuned_kernels(workload, Database(db, writable=True))
        return subject.task(subject.voters[0])

    return task_of
