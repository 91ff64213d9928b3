"""Scripts run as python runs them, and bad input gets one line."""

import json
import sqlite3
from contextlib import closing

import psutil
import pytest

from tests.support import cli, python, succeeded, write_script
from tunesmith.capture.folder import collect
from tunesmith.script.launch import Script
from tunesmith.storage.database import Database

INTROSPECT = """
    import os, sys, neighbour
    print(__name__, __file__, sys.argv, sys.path[:2], neighbour.NAME, input())
    print("torch" in sys.modules, os.environ.get("CUSTOMISED"))
    sys.exit(7)
"""
FILE, MODULE = ["my dir/script.py"], ["-m", "my dir.script"]


@pytest.mark.parametrize(
    ("command", "start"), [("run", FILE), ("run", MODULE), ("tune", FILE), ("explain", MODULE)]
)
def test_a_script_sees_what_it_would_under_python(tmp_path, db, command, start):
    (folder := tmp_path / "my dir").mkdir()
    (site := tmp_path / "site").mkdir()
    write_script(folder, INTROSPECT)
    for place in (folder, tmp_path):
        write_script(place, f"NAME = {place.name!r}", "neighbour.py")
    write_script(site, "import os; os.environ['CUSTOMISED'] = 'yes'", "sitecustomize.py")
    arguments = [*start, "--db", "theirs", "--help", "-m", "--", "a b"]
    setting = {"cwd": tmp_path, "input": "typed", "env": {"PYTHONPATH": str(site)}}
    expected = python(*arguments, **setting)
    actual = cli(command, "--db", db, *arguments, **setting)
    assert (actual.returncode, actual.stdout) == (7, expected.stdout)
    assert expected.stdout.endswith("False yes\n")


def assert_one_message(process, code, about):
    ours = [line for line in process.stderr.splitlines() if line.startswith("tunesmith:")]
    assert (process.returncode, len(ours)) == (code, 1), process.stderr
    assert about in ours[0]
    assert "/tuner/" not in process.stderr
    assert "leaked" not in process.stderr


@pytest.mark.parametrize(
    ("options", "code", "about"),
    [
        (["--budget", "soon"], 2, "not a length of time"),
        (["--db", "mysql://user:hunter2@127.0.0.1:1/x"], 1, "not supported"),
        (["--db", "no/such/folder.db"], 1, "does not exist"),
        (["--ray", "nonsense"], 1, "HOST:PORT"),
        (["--ray", "127.0.0.1:1"], 1, "Nothing answers"),
    ],
)
def test_bad_options_are_refused_before_the_script_runs(tmp_path, options, code, about):
    refused = cli("tune", *options, write_script(tmp_path, "print('ran')"), cwd=tmp_path)
    assert_one_message(refused, code, about)
    assert refused.stdout == ""
    assert "hunter2" not in refused.stderr


@pytest.mark.parametrize("command", ["tune", "run", "explain"])
def test_a_missing_script(command, db):
    assert_one_message(cli(command, "--db", db, "nowhere.py"), 2, "no script at nowhere.py")
    assert not db.exists()


@pytest.mark.parametrize(
    ("text", "code", "about"),
    [
        ("raise ValueError('theirs')", 1, "exited with code 1"),
        ("import os; os.kill(os.getpid(), 9)", 137, "SIGKILL"),
        ("print('no torch here')", 1, "compiled nothing"),
    ],
)
def test_a_script_that_gives_nothing_to_tune(tmp_path, db, text, code, about):
    assert_one_message(cli("tune", "--db", db, write_script(tmp_path, text)), code, about)


def test_a_database_from_a_newer_release(tmp_path, db):
    Database(db, writable=True)
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.execute("update tunesmith_version set version_num = '9999'")
    script = write_script(tmp_path, "print('ran')")
    for arguments in (["tune", script], ["explain", script], ["status"]):
        assert_one_message(cli(*arguments, env={"TUNESMITH_DB": str(db)}), 1, "newer tunesmith")


def test_status_with_no_database_says_what_to_run(db):
    assert_one_message(cli("status", "--db", db), 1, "tunesmith tune SCRIPT")


def test_an_endless_script_is_stopped_with_its_children_once_it_brings_nothing_new(tmp_path):
    script = write_script(
        tmp_path,
        """
        import subprocess, sys, torch
        open(sys.argv[1], "w").write(str(subprocess.Popen(["sleep", "600"]).pid))
        step = torch.compile(lambda x: x @ x)
        x = torch.randn(4, 4, requires_grad=True)
        try:
            while True:
                step(x).sum().backward()
        finally:
            open(sys.argv[1], "w").write("saved a half-trained model")
        """,
    )
    program = Script(str(script), [str(tmp_path / "child")])
    assert not program.capture(tmp_path, patience=1, keep_stdout_clear=False)
    (captured,) = collect(tmp_path, "script").graphs
    assert captured.calls > 2
    assert captured.graph.runs_backward
    child = int((tmp_path / "child").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


def test_doctor_passes_what_works_and_names_what_does_not(ray_address):
    examined = cli("doctor", "--json", "--db", "no/such/folder.db", "--ray", ray_address)
    verdicts = {finding["check"]: finding["ok"] for finding in json.loads(examined.stdout)}
    assert verdicts == {"versions": True, "database": False, "compiler": True, "workers": True}
    assert examined.returncode == 1
    assert "Usage" in succeeded(cli("doctor", "--help"))
