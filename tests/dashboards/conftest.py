import pytest

from tests.dashboards.made_up import Site
from tests.storage.conftest import new_place, place, server  # noqa: F401


@pytest.fixture
def site(db):
    return Site(db)
