"""docker/roles.sql and docker/recorder.sql, on a real server."""

import subprocess
from pathlib import Path

import psycopg
import pytest

from tests.storage.conftest import server  # noqa: F401  # one of our own, as roles are server-wide
from tests.storage.contents import TARGET
from tests.storage.server import installed
from tunesmith.storage import misses, schema
from tunesmith.storage.database import Database

DOCKER = Path(__file__).parents[2] / "docker"


@pytest.fixture(scope="module")
def url(server):  # noqa: F811
    def run(script):
        passwords = {
            f"{role}_PASSWORD": server.password for role in ("TUNER", "READER", "RECORDER")
        }
        command = [installed() / "psql", "-X", "-f", DOCKER / script, server.url()]
        subprocess.run(command, env=passwords, check=True)

    run("roles.sql")
    Database(server.url("tunesmith", "tuner"), writable=True)
    run("recorder.sql")
    return lambda role: server.url("tunesmith", role)


def rights(url):
    """What it may do to each table."""
    query = """SELECT tablename, privilege FROM pg_tables,
        unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE', 'TRUNCATE']) AS privilege
        WHERE schemaname = 'public' AND has_table_privilege('public.' || tablename, privilege)"""
    with psycopg.connect(url) as connection:
        found = set(connection.execute(query))
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            connection.execute("CREATE TABLE mine ()")
    return found


READING = {(table, "SELECT") for table in [*schema.metadata.tables, schema.VERSION_TABLE]}


def test_the_reader_reads_tables_made_after_it_and_changes_none(url):
    assert rights(url("reader")) == READING
    assert misses.standing(Database(url("reader")), "target", "graph") == "unrecordable"


def test_the_recorder_adds_and_counts_misses_and_changes_nothing_else(url):
    writing = {("misses", "INSERT"), ("misses", "UPDATE"), ("targets", "INSERT")}
    assert rights(url("recorder")) == READING | writing
    database = Database(url("recorder"))
    assert misses.standing(database, TARGET.key, "graph") == "new"
    definition = misses.Definition({"nodes": []})
    seen = misses.Sighting(TARGET, "graph", "graph", "f", "train.py", 1, [[8]], definition)
    misses.record(database, [seen, seen])
    assert [miss.count for miss in misses.in_states(Database(url("reader")), ["pending"])] == [2]
