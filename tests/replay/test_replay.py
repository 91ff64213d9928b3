import itertools
import json
import math
from types import SimpleNamespace

import pytest

from tests.support import cli, succeeded
from tunesmith.errors import TunesmithError
from tunesmith.exchange.export import Request, exported
from tunesmith.replay import landscape as reading
from tunesmith.replay.landscape import read_landscape
from tunesmith.replay.rehearsal import Terms, rehearse
from tunesmith.replay.score import score
from tunesmith.space.variant import Variant
from tunesmith.storage.database import Database
from tunesmith.storage.journal import Journal
from tunesmith.storage.records import TaskRecord, TrialRecord

HEADER = "shape.n,config.x,config.y,config.z,status,compile_s,binary,samples_us"
SIZES = (1000, 1500, 2000, 3000)


def made_up_lines():
    yield HEADER
    for size, point in itertools.product(SIZES, itertools.product(range(8), repeat=3)):
        time = size * (1 + 0.15 * math.dist(point, (6, 1, 5 + (size > 1500))))
        measured = f"ok,0.5,,{time:.1f} {time:.1f}" if sum(point) < 18 else "compile_error,0.1,,"
        yield f"{size},{','.join(map(str, point))},{measured}"


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "made up.csv").write_text("\n".join(made_up_lines()))
    return path


def test_the_command_prints_regret_as_a_fraction(file):
    few = ["--evaluations", 1, "--seeds", 2, "--alone", "--json"]
    found = json.loads(succeeded(cli("replay", file, *few)))
    from_the_middle = [1 + 0.15 * math.dist((3, 3, 3), (6, 1, z)) for z in (5, 6)]
    assert found["regret"] == pytest.approx(math.sqrt(math.prod(from_the_middle)) - 1, abs=1e-3)
    assert (found["evaluations"], found["compile_seconds"]) == (1, 2.0)


def test_sharing_beats_searching_alone_which_beats_chance(file):
    terms = [Terms(16), Terms(16, alone=True), Terms(16, "random", alone=True)]
    sharing, alone, chance = (score(read_landscape(file), each, 3).regret for each in terms)
    assert sharing < alone < chance


@pytest.mark.parametrize("evaluations", [1, 3, 16, 256])
def test_shapes_spend_exactly_their_evaluations_and_none_goes_without(file, evaluations):
    searches = rehearse(read_landscape(file).shapes, Terms(evaluations), 0).searches
    assert sum(each.evaluations for each in searches) == evaluations * len(SIZES)
    assert all(each.evaluations for each in searches)


def test_with_no_limit_it_stops_by_itself_at_the_optimum(file):
    found = score(read_landscape(file), Terms(alone=True), 1)
    assert (found.regret, found.evaluations < 100) == (0, True)


def test_a_file_as_a_spreadsheet_saves_it_reads_the_same(file, tmp_path):
    first, *rest = (line.replace(",", ";") for line in made_up_lines())
    lines = [first.replace("status", "Status"), "", *(x.upper() for x in rest), ";;;;;;;"]
    (saved := tmp_path / "saved.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    clean, other = ([(s.sizes, s.rows) for s in read_landscape(x).shapes] for x in (file, saved))
    assert other == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "cannot be read"),
        (f"My results\n{HEADER}\n1,1,1,1,ok,1,,2", "first line"),
        ("shape.n,config.x,status\n1,1,ok", "lacks compile_s, samples_us"),
        (f"{HEADER}\n1,1,1,1,ok,1,,2\n1,1,1,2,ok,1,,fast", "line 3: samples_us has 'fast'"),
        (f"{HEADER}\n1,1,1,1,ok,1,,2\n1,1,1,1,ok,1,,3", "line 3: an earlier line"),
        (f"{HEADER}\n1,,1,1,ok,1,,2", "config.x is empty"),
        (f'{HEADER}\n"16,384",1,1,1,ok,1,,2', "thousands separator"),
        (f"{HEADER}\n1,1,1,1,fine,1,,2", "status 'fine'"),
        (f"{HEADER}\n1,1,1,1,compile_error,1,,", "no row whose status is ok"),
        ("\n".join(made_up_lines()), "more than 1,000 rows"),
    ],
    ids=range(10),
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, monkeypatch, text, message):
    monkeypatch.setattr(reading, "MOST_ROWS", 1000)
    (path := tmp_path / "bad.csv").write_text(text)
    with pytest.raises(TunesmithError, match=message):
        read_landscape(path)


def test_a_run_is_exported_in_the_format_that_replay_reads(db, tmp_path):
    journal = Journal(Database(db, writable=True), "test")
    with pytest.raises(TunesmithError, match="no run with trials"):
        exported(journal.database, Request("landscape", tmp_path))
    target = SimpleNamespace(key="target", to_json=dict)
    variants = [Variant("aten"), *(Variant.of("=split", {"parts": n}) for n in (2, 4))]
    for size in (10, 20):
        record = TaskRecord(str(size), "site", "../mm f32[10]", {}, "mm", {"rows": size})
        task = journal.add_task(target, record)
        for place, variant in enumerate(variants, 1):
            trial = TrialRecord("screen", variant.to_json(), "ok", None, size * place * 1e-6, 1.0)
            journal.add_trial(task, trial)
    journal.add_trial(task, TrialRecord("final", variants[0].to_json(), "wrong"))
    (path,) = exported(journal.database, Request("landscape", tmp_path / "out")).files
    assert path == tmp_path / "out" / "mm-1.csv"
    assert ",=" not in path.read_text()
    shapes = read_landscape(path).shapes
    assert [(s.sizes, s.optimum) for s in shapes] == [({"rows": 10}, 10), ({"rows": 20}, 40)]
    assert score(read_landscape(path), Terms(), 1).regret == 0
    path.write_text("the user's own")
    with pytest.raises(TunesmithError, match="--force"):
        exported(journal.database, Request("landscape", tmp_path / "out"))
    assert path.read_text() == "the user's own"
