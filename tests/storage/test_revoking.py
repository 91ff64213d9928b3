from dataclasses import replace

import pytest

from tests.storage.contents import (
    TARGET,
    everything,
    in_force,
    journal_at,
    kernel_winners,
    tune_graph,
    tune_kernel,
    variant,
)
from tunesmith.errors import TunesmithError
from tunesmith.handwritten.stored import kernel_plans
from tunesmith.revoking.configs import revoke_configs
from tunesmith.space.variant import Variant
from tunesmith.storage import pruning, queries
from tunesmith.storage.database import Database
from tunesmith.storage.records import PlanRecord, SiteRecord


def test_a_decision_takes_every_plan_that_applies_it(place, command):
    tune_graph(place, "sharing", mm="fast")
    tune_graph(place, "other choice", mm="another")
    tune_graph(place, mm="fast", conv="fast")
    named, _ = command("status", place)["plans"][0]["decisions"]
    assert command("revoke", place, "--decision", named["id"], text=True).splitlines() == [
        "mm: revoked fast",
        "sharing of train.py compiles as stock until it is tuned again",
        "graph of train.py compiles as stock until it is tuned again",
    ]
    assert in_force(place) is in_force(place, "sharing") is None
    assert [plan["label"] for plan in command("status", place)["plans"]] == ["other choice"]
    assert queries.decisions_on_any_target(Database(place), "conv")
    assert command("revoke", place, "--decision", named["id"]) == []
    tune_graph(place, mm="fast")  # as a run that was under way would
    assert in_force(place) is None
    tune_graph(place, mm="runner-up")
    assert in_force(place) == {"mm": "runner-up"}


def test_a_fallback_is_revoked_even_from_a_plan_that_no_longer_lists_its_site(place, command):
    (decision,) = tune_graph(place, mm="hungry")
    plan = PlanRecord("graph", "graph", {"mm": variant("frugal")})
    journal_at(place).publish(TARGET, plan, [SiteRecord("mm", "mm", 1, note="not reached")])
    assert command("revoke", place, "--decision", decision)[0]["revoked"] == "frugal"
    assert in_force(place) is None


def test_a_run_takes_what_it_found_and_leaves_what_was_there(place, command):
    (earlier,) = tune_graph(place, conv="earlier")
    tune_graph(place, "unrelated", conv="earlier")
    (decision,) = tune_graph(place, mm="later")
    journal = journal_at(place)
    journal.run_id = run = command("status", place)["plans"][0]["run_id"]
    plan = PlanRecord("graph", "graph", {"conv": variant("earlier"), "mm": variant("later")})
    sites = [SiteRecord("conv", "conv", 1, earlier), SiteRecord("mm", "mm", 1, decision)]
    journal.publish(TARGET, plan, sites)
    assert command("revoke", place, "--run", run) == [
        {"site": "mm", "revoked": "later"},
        {"workload": "train.py", "graph": "graph"},
    ]
    assert (in_force(place), in_force(place, "unrelated")) == (None, {"conv": "earlier"})


def test_a_run_does_not_take_an_earlier_winner_that_it_only_left_standing(place, command):
    tune_graph(place, mm="earlier")
    (incumbent,) = queries.decisions_on_any_target(Database(place), "mm")
    (journal := journal_at(place)).add_decision(replace(incumbent, searched="wider"))
    assert command("revoke", place, "--run", journal.run_id) == []
    assert in_force(place) == {"mm": "earlier"}


def test_a_kernel_is_revoked_by_run_by_decision_and_by_name(place, command):
    tune_kernel(place, {8: "abc", 16: "de"})
    tune_kernel(place, {32: "fg"})
    for expected in (1, 0):
        assert len(command("revoke", place, "--run", 2)) == expected
        assert kernel_winners(place) == {8: "a", 16: "d", 32: "g"}
    first, *_ = command("status", place)["plans"][0]["decisions"]
    assert (first["site"], first["choice"]) == ("n=8", "a")
    command("revoke", place, "--decision", first["id"])
    assert kernel_winners(place) == {8: "b", 16: "d", 32: "g"}
    command("revoke", place, "kernel")
    assert kernel_winners(place) == {8: "c", 16: "e"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name one of"),
        (["kernel", "--run", 1], "Name one of"),
        (["--run", 9], "no run 9"),
        (["--decision", 9], "no decision 9"),
        (["--decision", 1], "keeps stock"),
    ],
)
def test_a_bad_name_changes_nothing(db, command, arguments, message):
    tune_graph(db, mm="stock")
    journal_at(db).publish(TARGET, PlanRecord("graph", "graph", {}), [])
    before = everything(db)
    with pytest.raises(TunesmithError, match=message):
        command("revoke", db, *arguments)
    assert everything(db) == before


def test_status_shows_the_latest_and_says_so(db, command):
    for graph in ("first", "second"):
        tune_graph(db, graph, mm="fast")
    shown = command("status", db, "--limit", 1, text=True)
    assert "2 plans" in shown and "--limit" in shown and "second" in shown and "first " not in shown


def test_status_as_json_has_every_plan(db, command, monkeypatch):
    monkeypatch.setattr("tunesmith.commands.database._SHOWN", 1)
    for graph in ("first", "second"):
        tune_graph(db, graph, mm="fast")
    assert "--limit" in command("status", db, text=True)
    assert len(command("status", db)["plans"]) == 2
    assert len(command("status", db, "--limit", 1)["plans"]) == 1


def test_prune_drops_old_screens_and_nothing_that_is_rested_on(place, command, monkeypatch):
    monkeypatch.setattr(pruning, "_AT_ONCE", 3)
    (decision,) = tune_graph(place, "revoked", conv="fast")
    command("revoke", place, "--decision", decision)
    tune_graph(place, mm="fast")
    tune_kernel(place, {8: "ab"})
    before = everything(place)
    assert command("prune", place) == {"dropped": 0}
    assert command("prune", place, "--keep-days", 0) == {"dropped": 4}
    after = everything(place)
    assert [(trial.variant["name"], trial.stage, trial.status) for trial in after["trials"]] == [
        ("bad", "screen", "wrong"),
        ("fast", "final", "ok"),
        ("fast", "confirm", "revoked"),
        ("bad", "screen", "wrong"),
        ("fast", "final", "ok"),
        ("a", "screen", "ok"),
        ("b", "screen", "ok"),
    ]
    assert after | {"trials": []} == before | {"trials": []}


def test_a_kernel_keeps_what_was_published_while_it_was_being_revoked(place):
    tune_kernel(place, {8: "ab"})
    (read_earlier,) = kernel_plans(Database(place))
    tune_kernel(place, {64: "ac"})
    revoke_configs(journal_at(place), read_earlier, {Variant("a")})
    assert kernel_winners(place) == {8: "b", 64: "c"}
