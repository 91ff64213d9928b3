import json

import pytest

from tests.support import cli, succeeded, write_script
from tunesmith.cli import app
from tunesmith.profile import job
from tunesmith.profile.ceilings import ceiling
from tunesmith.report.profile import GraphProfile, Profile, SiteProfile, profile_view
from tunesmith.report.tables import as_text
from tunesmith.storage.database import Database
from tunesmith.storage.journal import Journal
from tunesmith.target import Target

SCRIPT = """
    import torch
    print("the script's own output")
    a = torch.randn(256, 256)
    torch.compile(lambda a: a @ a @ a)(a)
"""


def test_a_script_is_profiled_on_the_workers(tmp_path, db, lend_pool, capfd):
    lend_pool(job)
    script = write_script(tmp_path, SCRIPT)
    app(["profile", "--json", "--db", str(db), str(script)], standalone_mode=False)
    (graph,) = json.loads(capfd.readouterr().out)["graphs"]
    assert graph["ceilings"].keys() == {"bandwidth", "float32"}
    assert sum(site["occurrences"] for site in graph["sites"]) == 2
    for site in graph["sites"]:
        assert (site["site"], site["flops"]) == ("mm f32[256,256] f32[256,256]", 2 * 256**3)
        assert site["share"] == pytest.approx(site["seconds"] / graph["seconds"])
    assert "profiled" in succeeded(cli("status", "--db", db))


def test_a_ceiling_is_measured_once_for_a_target(db, run):
    class Pool:
        rates = iter([2.0, 8.0])

        async def inspect(self, *_):
            return next(self.rates)

    def bandwidth(target):
        journal = Journal(Database(db, writable=True), "test")
        return run(ceiling("bandwidth", target, Pool(), journal))

    here = Target.current("cpu")
    elsewhere = Target(**{**here.to_json(), "model": "another"})
    assert [bandwidth(here), bandwidth(here), bandwidth(elsewhere)] == [2.0, 2.0, 8.0]


def test_the_table_gives_shares_and_gaps_and_says_what_was_not_timed():
    sites = [
        SiteProfile("roll f32[8]", ("gelu",), 2, 64, 0, 0.001, "memory", 0.004),
        SiteProfile("flip f32[8]", (), 1, 64, 0, 0.001, "memory", None, "not timed: it crashed"),
    ]
    graph = GraphProfile("model", "key", "cpu", 3, None, 0.01, {"bandwidth": 2e10}, sites, 5)
    text = " ".join(as_text(profile_view(Profile("script", [graph]))).split())
    assert "roll f32[8] 2 4 ms 1 ms memory 4.00x 80.0% 60.0% gelu" in text
    assert "flip f32[8]: not timed: it crashed 5 more sites too small to time" in text
