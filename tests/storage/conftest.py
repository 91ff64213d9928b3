import itertools
import json
import os

import pytest
from typer.testing import CliRunner

from tests.storage import server as postgres
from tunesmith.cli import app


@pytest.fixture(scope="session")
def server():
    if not postgres.installed():
        give_up = pytest.fail if os.environ.get("TESTS_NEED_POSTGRES") else pytest.skip
        give_up("PostgreSQL's server is not installed: there is no initdb")
    with postgres.running() as started:
        yield started


@pytest.fixture(params=["sqlite", "postgresql"])
def new_place(request, tmp_path):
    """Makes locations that hold nothing yet."""
    if request.param == "postgresql":
        return request.getfixturevalue("server").new_database
    numbers = itertools.count()
    return lambda: str(tmp_path / f"{next(numbers)}.db")


@pytest.fixture
def place(new_place):
    return new_place()


@pytest.fixture
def command():
    """Runs it in this process, and returns its JSON or its text."""

    def command(name, db, *arguments, text=False):
        given = [name, "--db", db, *arguments, *([] if text else ["--json"])]
        result = CliRunner().invoke(app, [*map(str, given)], catch_exceptions=False)
        return result.stdout if text else json.loads(result.stdout)

    return command
