import pytest
import torch

from tunesmith.compiler.compilation import Compilation
from tunesmith.lookup.outbox import outbox
from tunesmith.lookup.service import Lookup
from tunesmith.storage import misses
from tunesmith.storage.database import Database


@pytest.fixture
def database(db):
    return Database(db, writable=True)


@pytest.fixture
def miss(db, database):
    """Calls a function through a new lookup, with Dynamo's graph in place of Inductor's code."""

    def miss(function, *calls, place=db, **compile_arguments):
        lookup = Lookup(place)

        def backend(module, inputs):
            return lookup(Compilation(lambda module, _: module.forward, module, inputs, {}))

        torch._dynamo.reset_code_caches()
        compiled = torch.compile(function, backend=backend, **compile_arguments)
        for inputs in calls:
            compiled(*inputs)
        outbox.flush(60)
        return misses.in_states(database, ["pending", "waiting"])

    return miss
