"""The server and the commands: older databases, bad input, and what they must not do."""

import csv
import io
import json
import re
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest
from typer.testing import CliRunner

from tests.dashboards.made_up import (
    Site,
    add_task,
    bench,
    everything_named,
    screen,
    start,
    with_parameters,
)
from tests.support import ROOT, python, succeeded
from tunesmith.cli import app
from tunesmith.dashboards import frames, report
from tunesmith.dashboards.reader import Reader
from tunesmith.dashboards.routes import VIEWS
from tunesmith.errors import TunesmithError
from tunesmith.replay.export import landscapes_of
from tunesmith.storage import snapshots
from tunesmith.storage.database import Database

FRAMES = frames.runs, frames.trials, frames.decisions, frames.benchmarks
PAGES = [
    *("", "run?id=1", "workload?name=name", "task?id=1"),
    *("benchmarks", "benchmark?id=1", "history?suite=name", "targets?suite=name"),
]


def command(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False).stdout


def crawl(site):
    """Every page that links lead to, with its JSON."""
    found, waiting = {}, {""}
    while waiting:
        text = site.get(page := waiting.pop()).text
        found[page] = site.json(page)
        links = {link.replace("&amp;", "&") for link in re.findall(r'<a href="([^"#]+)"', text)}
        waiting |= {link for link in links if "format=" not in link} - {"./", *found}
    return found


def test_every_table_of_every_page_is_the_same_as_csv_and_as_json(place):
    everything_named(place, "name")
    site = Site(place)
    assert {page.partition("?")[0] for page in PAGES} == set(VIEWS)
    for page in PAGES:
        assert "name" in site.get(page).text
        for data, rows in site.json(page).items():
            if rows:
                table = site.csv(page, data)
                assert (len(table), [*table]) == (len(rows), [*rows[0]])


@pytest.mark.parametrize("text", ["=1+1", "+1", "-a", "@SUM(A1)", " =1", "\tx", '=a,"b"\nc'])
def test_csv_holds_no_formula(db, site, text):
    add_task(start(db), text, [screen(2.0, axis=text)])
    (landscape,) = landscapes_of(Database(db), None).values()
    assert next(csv.DictReader(io.StringIO(landscape)))["config.axis"] == f"'{text}"
    (row,) = csv.DictReader(io.StringIO(site.get("run?id=1&format=csv").text))
    assert row["task"] == f"'{text}"
    assert site.json("run?id=1")["tasks"][0]["task"] == text


def test_odd_stored_values_break_no_page(db, site):
    trials = [
        screen(float("inf"), a="\ud800"),
        screen(0.0, a=1),
        screen(1.0, a=2),
        screen(2.0, a=3),
    ]
    task = add_task(journal := start(db, "caf\udce9/a b&c#?.py", graph=1), "", trials)
    journal.add_trial(task, type(trials[0])("final", ["no variant"], "ok", None, 1.0, 1.0))
    assert {"run?id=1", "task?id=1"} < crawl(site).keys()
    assert json.loads(site.get("task?id=1&format=json").text, parse_constant=pytest.fail)
    assert len(site.csv("task?id=1", "trials")) == 5


@pytest.mark.parametrize("revision", ["0001", "0002", "snapshot"])
def test_older_formats_and_snapshots_open_and_are_not_changed(db, tmp_path, revision):
    with closing(sqlite3.connect(db)) as connection:
        dump = ROOT / f"tests/storage/format_{revision.replace('snapshot', '0002')}.sql"
        connection.executescript(dump.read_text())
    if revision == "snapshot":
        snapshots.write(Database(db), db := tmp_path / "snapshot")
    before, site = db.read_bytes(), Site(db)
    pages = crawl(site)
    assert {page.partition("?")[0] for page in pages} >= {"", "run", "workload", "task"}
    assert [row["workload"] for row in pages[""]["workloads"]] == ["train.py"]
    assert bool(pages[""]["misses"]) == (revision == "0002")
    assert "tunesmith bench" in site.get("benchmarks").text
    for page in ("benchmark?id=1", "history?suite=a", "targets?suite=a"):
        site.get(page, 404)
    assert [frame(db).empty for frame in FRAMES] == [False, False, False, True]
    assert report.report(Reader(db)).pages > 1
    assert db.read_bytes() == before


def test_an_absent_or_empty_database_shows_what_to_run_first(place, tmp_path):
    site = Site(place)
    assert all("tunesmith tune" in site.get(page).text for page in PAGES)
    assert not [*tmp_path.iterdir()]
    Database(place, writable=True)
    assert "tunesmith tune" in site.get("").text
    assert "tunesmith bench" in site.get("benchmarks").text
    assert site.json("") == {"summary": []}
    assert all(frame(place).empty for frame in FRAMES)


@pytest.mark.parametrize(
    ("page", "status", "said"),
    [
        ("run", 400, "a whole number"),
        ("run?id=-1", 400, "a whole number"),
        (f"task?id={'9' * 5000}", 400, "a whole number"),
        ("run?id=1&trials_page=x", 400, "trials_page"),
        ("run?id=1&format=xml", 400, "html, csv and json"),
        ("workload", 400, "a value for"),
        (f"run?id={2**40}", 404, "no run"),
        (f"task?id={2**40}", 404, "no task"),
        (f"benchmark?id={2**40}", 404, "no benchmark run"),
        ("workload?name=%00<b>", 404, "&lt;b&gt;"),
        (f"workload?name=train.py&run={2**40}", 404, "has no run"),
        ("history?suite=x", 404, "No suite"),
        ("run?id=1&format=csv&data=x", 404, "tasks, progress"),
        *((page, 404, "no such") for page in ("docs", "redoc", "openapi.json", "static/app.py")),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_address_is_explained(db, site, page, status, said):
    add_task(start(db), "mm", [screen(1.0)])
    assert said in site.get(page, status).text


def test_a_server_takes_odd_numbers_and_names_too(server):
    start(url := server.new_database())
    for page in (
        f"run?id={2**40}",
        f"task?id={2**40}",
        f"benchmark?id={2**40}",
        "workload?name=%00",
    ):
        Site(url).get(page, 404)


def test_a_damaged_database_is_explained(db, site):
    db.write_text("This is not a database. " * 100)
    assert "cannot be used" in site.get("", 503).text


def test_no_page_shows_a_password(server):
    everything_named(url := server.new_database(), "name")
    assert not any(server.password in Site(url).get(page).text for page in ("", "run?id=1"))
    refused = Site(url.replace("owner", "stranger")).get("", 503).text
    assert "stranger" in refused and server.password not in refused
    assert server.password not in report.report(Reader(url)).html


def test_it_only_reads_and_only_under_loopbacks_names(site):
    for host in ("localhost:8050", "127.0.0.1", "[::1]:80", "LOCALHOST"):
        site.get("", headers={"host": host})
    for host in ("example.test", "localhost.example.test:8050", "127.0.0.1.example.test", "[", ""):
        site.get(with_parameters("", "format=json"), 400, headers={"host": host})
    assert {site.client.request(verb, "/").status_code for verb in ("POST", "PUT", "DELETE")} == {
        405
    }


def test_reads_of_one_file_never_overlap(db):
    """Overlapping ones would hold the process's lock for ever, and keep a writer out."""
    start(db)
    first, second, entered = Reader(db), Reader(db), threading.Event()

    def read():
        with second.read():
            entered.set()

    with ThreadPoolExecutor() as beside:
        with first.read():
            beside.submit(read)
            assert not entered.wait(0.2)
        assert entered.wait(60)


def test_a_download_that_stalls_holds_no_lock(db):
    add_task(start(db), "mm", [screen(1.0)] * 3)
    rows = iter(VIEWS["run"](Reader(db), report.Parameters(id="1")).downloads()["trials"])
    next(rows)
    with closing(sqlite3.connect(db, timeout=0)) as writer:
        writer.execute("BEGIN EXCLUSIVE")
    assert len([*rows]) == 2


def test_the_command_serves_on_loopback_until_ctrl_c_without_the_compiler_stack(db):
    everything_named(db, "name")
    given = [sys.executable, "-X", "importtime", "-m", "tunesmith", "dashboard", "--port", "0"]
    with subprocess.Popen([*given, "--db", db], stderr=subprocess.PIPE, text=True) as process:
        try:
            said = []
            while "http://" not in (line := process.stderr.readline() or "http://"):
                said.append(line)
            rest = ThreadPoolExecutor().submit(process.stderr.read)
            (url,) = re.findall(r"http://127\.0\.0\.1:\d+/", line)
            with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                assert {client.get(page).status_code for page in PAGES} == {200}
                assert client.get("", headers={"host": "example.test"}).status_code == 400
        finally:
            process.send_signal(signal.SIGINT)
        said = "".join(said) + rest.result()
    imported = set(re.findall(r"\| +(\w+)$", said, re.MULTILINE))
    assert imported & {"torch", "triton", "ray", "optuna", "fastapi"} == {"fastapi"}
    assert (process.returncode, "Traceback" in said) == (0, False)


def test_a_port_that_is_taken_is_explained(db):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(TunesmithError, match=r"in use.*--port"),
    ):
        command("dashboard", "--db", db, "--port", taken.getsockname()[1])
    with pytest.raises(TunesmithError, match="--host is empty"):
        command("dashboard", "--db", db, "--host", "")


def test_report_replaces_only_html_and_names_what_is_missing(tmp_path):
    Database(db := tmp_path / "plans.html", writable=True)
    (script := tmp_path / "train.py").write_text("kept")
    (folder := tmp_path / "folder.html").mkdir()
    page = tmp_path / "report.html"

    def refusal(*arguments):
        with pytest.raises(TunesmithError) as error:
            command("report", "--db", db, "-o", *arguments)
        return str(error.value)

    assert "holds no run yet" in refusal(page)
    bench(db, {"a": {"eager": 1.0}})
    assert "not an HTML file" in refusal(script) and "not an HTML file" in refusal(db)
    assert "no run 7" in refusal(page, "--run", 7)
    assert "Name one" in refusal(page, "--run", 1, "--benchmark", 1)
    assert "cannot be written" in refusal(folder)
    assert (script.read_text(), page.exists()) == ("kept", False)
    written = json.loads(command("report", "--db", db, "-o", page, "--json"))
    assert written == {"path": str(page), "subject": "Benchmark run #1, norms", "pages": 3}


def test_a_report_says_what_it_has_no_room_for(db, monkeypatch):
    journal = start(db, graph=1)
    for name in "abc":
        add_task(journal, name, [screen(1.0)])
    monkeypatch.setattr(report, "MOST_TASKS", 1)
    monkeypatch.setattr(report, "MOST_ROWS", 2)
    made = report.report(Reader(db))
    assert (made.pages, "2 more tasks" in made.html, "The first 2 of 3" in made.html) == (
        3,
        True,
        True,
    )


def test_frames_have_the_documented_columns_and_take_each_others_ids(place):
    everything_named(place, "name")
    add_task(start(place), "other", [screen(0.25)])
    manual = (ROOT / "docs/dashboard.md").read_text()
    for frame in FRAMES:
        own = manual.partition(f"### `{frame.__name__}(")[2].partition("\n#")[0]
        cells = "".join(line.split("|")[1] for line in own.splitlines() if line.startswith("| `"))
        assert sorted(frame(place)) == sorted(re.findall(r"`(\w+)`", cells))
    (trial,) = frames.trials(place, run=frames.runs(place).run_id.max()).itertuples()
    assert (trial.task, trial.gain, trial.device, str(trial.created.tz)) == (
        "other",
        4.0,
        "Big",
        "UTC",
    )
    assert frames.decisions(place, task=1).params.tolist() == [{"b": 2, "name": "name"}]
    assert frames.benchmarks(place, suite="name").gb_per_second.max() == 1.0
    assert frames.benchmarks(place, label="none").empty


def test_frames_import_no_server_and_no_compiler():
    code = "import sys, tunesmith.dashboards.frames; print({'torch', 'fastapi'} & {*sys.modules})"
    assert succeeded(python("-c", code)) == "set()\n"
