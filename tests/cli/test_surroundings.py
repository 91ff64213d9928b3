"""Launchers, notebooks, and homes that cannot be written."""

import math
import os
import shutil
import sys

import pytest
import torch

from tests.support import cli, succeeded, write_script
from tunesmith.capture.folder import collect
from tunesmith.coordinator.clock import Clock
from tunesmith.report.progress import Progress
from tunesmith.script.launch import Script
from tunesmith.storage.database import Database
from tunesmith.storage.errors import StorageError

HANDLERS = """
    import sys
    from tunesmith.compiler import hook
    print(type(hook.in_force).__name__, sys.prefix, sys.argv[1:])
    sys.exit(7)
"""


@pytest.mark.parametrize(
    ("command", "handler", "launcher"),
    [("run", "Lookup", ["python"]), ("explain", "Capturing", ["env", "A=b", sys.executable])],
)
def test_a_command_may_start_the_script(tmp_path, db, command, handler, launcher):
    write_script(tmp_path, HANDLERS, "my script.py")
    (tmp_path / launcher[0]).mkdir()  # a folder of that name is not in the way
    setting = {"cwd": tmp_path, "env": {"PATH": os.path.dirname(shutil.which("env"))}}
    ran = cli(command, "--db", db, *launcher, "my script.py", "a b", **setting)
    assert (ran.returncode, ran.stdout) == (7, f"{handler} {sys.prefix} ['a b']\n"), ran.stderr


def test_reports_name_the_script_and_not_its_launcher(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_script(tmp_path, "", "train.py")
    assert Script("torchrun", ["--standalone", "train.py", "--key", "k"]).title == "train.py"
    assert Script("torchrun", ["-m", "train"]).title == "torchrun"


@pytest.mark.parametrize("script", ["env", "env/__main__.py"])
def test_a_script_goes_before_a_command_of_its_name(tmp_path, db, script):
    (tmp_path / script).parent.mkdir(exist_ok=True)
    write_script(tmp_path, "print('ours')", script)
    assert succeeded(cli("run", "--db", db, "env", cwd=tmp_path)) == "ours\n"


def test_a_home_that_cannot_be_written_stops_tuning_but_not_running(tmp_path):
    script = write_script(tmp_path, "print('ran')")
    # A file, since permissions would not stop root.
    homeless = {"HOME": str(script), "XDG_DATA_HOME": "", "TUNESMITH_DB": ""}
    refused = cli("tune", script, env=homeless)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "Name another with --db" in refused.stderr
    assert succeeded(cli("run", script, env=homeless)) == "ran\n"


def test_a_read_only_database_is_refused_to_writers_before_any_work(db, monkeypatch):
    Database(db, writable=True)
    monkeypatch.setattr(os, "access", lambda path, _: path != db)
    with pytest.raises(StorageError, match="cannot be written"):
        Database(db, writable=True)
    assert Database(db).name == str(db)


def test_progress_is_plain_lines_where_colour_is_forced_as_in_a_notebook(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm-color")
    with Progress().shown(Clock(math.inf)):
        pass
    assert capsys.readouterr().err == "tunesmith: starting workers\n"


def test_a_graph_that_names_a_memory_format_leaves_its_script(tmp_path):
    script = write_script(
        tmp_path,
        """
        import multiprocessing  # which lists the script in sys.modules again, ahead of torch
        import torch
        torch.compile(lambda x: x.t().contiguous())(torch.randn(3, 4))
        """,
    )
    Script(str(script)).capture(tmp_path, math.inf, keep_stdout_clear=False)
    (captured,) = collect(tmp_path, "script").graphs
    assert {"memory_format": torch.contiguous_format} in [n.kwargs for n in captured.graph.nodes]
