"""Which decisions a graph keeps. The contest is simulated, by a formula for the graph's time."""

import asyncio
import math
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from tests.support import capture, services_for, whole_problem
from tunesmith.coordinator import confirm as module
from tunesmith.coordinator.confirm import confirm
from tunesmith.coordinator.proposals import Proposal
from tunesmith.coordinator.subject import Subject
from tunesmith.space.variant import PINNED, Variant
from tunesmith.storage.records import SiteRecord
from tunesmith.workers.protocol import Baseline, Outcome

STOCK_SECONDS = 100.0  # so 3 is the noise


class SimulatedContest:
    baseline = Baseline(STOCK_SECONDS, None)

    def __init__(self, change):
        self.seconds = lambda candidate: STOCK_SECONDS + change(set(candidate.plan.choices))
        self.duels = 0

    async def open(self, ahead):
        pass

    build = open

    async def duel(self, challenger, incumbent, *, must_beat_stock):
        self.duels += 1
        mine, theirs = self.seconds(challenger), self.seconds(incumbent)
        if math.isnan(mine):
            return Outcome("wrong", "it differs")
        return Outcome(
            "ok",
            seconds=mine,
            baseline_seconds=STOCK_SECONDS,
            beats_incumbent=mine < 0.97 * min(theirs, STOCK_SECONDS if must_beat_stock else theirs),
            loses_to_incumbent=theirs < 0.97 * mine,
            saving=theirs - mine,
        )


@pytest.fixture(scope="module")
def problem_and_graph():
    captured = capture(lambda x: x.T, torch.randn(2, 2))
    return whole_problem(captured), captured


@pytest.fixture
def confirmed(db, monkeypatch, problem_and_graph):
    def confirmed(promised, change, pins=(), budget=math.inf, builders=2):
        problem, captured = problem_and_graph
        subject = Subject(captured, captured.graph, {}, None)
        subject.problem, subject.pins = problem, dict.fromkeys(pins, Variant(PINNED))
        subject.sites = {site: SiteRecord(site, site, 1) for site in promised}
        seated = SimulatedContest(change)
        monkeypatch.setattr(module, "contest", lambda *_: nullcontext(seated))
        services = services_for(db, SimpleNamespace(builders=builders), budget)
        services.clock.begin_layer(1.0)
        proposals = [Proposal(site, Variant("r"), gain, False) for site, gain in promised.items()]
        asyncio.run(confirm(subject, proposals, services))
        return set(subject.plan.choices), subject, seated.duels

    return confirmed


def adding(**changes):
    return lambda sites: sum(changes[site] for site in sites)


def test_decisions_that_deliver_what_they_promised_cost_one_compile(confirmed):
    kept, _, duels = confirmed({"a": 20, "b": 10, "c": 1}, adding(a=-20, b=-9, c=-1))
    assert (kept, duels) == ({"a", "b", "c"}, 1)


@pytest.mark.parametrize("harm", [8, 60], ids=["the whole still wins", "the whole loses"])
def test_the_decision_that_hurts_is_found_and_the_others_kept(confirmed, harm):
    kept, subject, _ = confirmed({"a": 20, "b": 30, "c": 10}, adding(a=-20, b=harm, c=-10))
    assert kept == {"a", "c"}
    assert subject.sites["b"].note == "dropped: the whole graph was faster without it"


def test_a_promise_that_comes_to_nothing_is_dropped(confirmed):
    assert confirmed({"a": 20, "b": 30}, adding(a=-20, b=0))[0] == {"a"}


def test_gains_that_show_only_together_are_kept(confirmed):
    def change(sites):  # as two layers that must agree on a layout
        return {0: 0, 1: 10, 2: -15}[len(sites & {"a", "b"})] + 20 * ("c" in sites)

    assert confirmed({"a": 10, "b": 10, "c": 10}, change)[0] == {"a", "b"}


def test_many_gains_below_the_noise_add_up(confirmed):
    sites = {f"op{number}/": 1.5 for number in range(6)}
    assert confirmed(sites, lambda chosen: -0.8 * len(chosen))[0] == set(sites)


def test_of_two_that_do_one_job_at_least_one_stays(confirmed):
    assert confirmed({"a": 20, "b": 20}, lambda sites: -20 * bool(sites))[0]


def test_one_member_of_a_large_group_is_found(confirmed):
    sites = {f"mm/{number}": 5 for number in range(12)}
    kept, _, _ = confirmed(sites, lambda chosen: sum(12 if s == "mm/7" else -5 for s in chosen))
    assert kept == set(sites) - {"mm/7"}


def test_a_decision_that_is_wrong_in_the_graph_takes_no_other_with_it(confirmed):
    kept, subject, _ = confirmed({"a": 20, "b": 30, "c": 10}, adding(a=-20, b=math.nan, c=-10))
    assert kept == {"a", "c"}
    assert "it differs" in subject.sites["b"].note


def test_out_of_time_what_wins_together_is_kept(confirmed):
    kept, _, duels = confirmed({"a": 20, "b": 30}, adding(a=-20, b=8), budget=0)
    assert (kept, duels) == ({"a", "b"}, 1)


@pytest.mark.parametrize("flaw", [60, math.nan], ids=["slow", "wrong"])
def test_out_of_time_builds_made_ahead_still_find_the_one_bad_decision(confirmed, flaw):
    change = adding(a=-20, b=flaw, c=-10)
    assert confirmed({"a": 20, "b": 30, "c": 10}, change, budget=0, builders=15)[0] == {"a", "c"}


@pytest.mark.parametrize(("change", "is_kept"), [(1, True), (10, False), (math.nan, False)])
def test_stocks_own_choices_are_pinned_unless_they_lose(confirmed, change, is_kept):
    kept, subject, _ = confirmed({}, adding(pin=change), pins=["pin"])
    assert bool(kept) == is_kept == (subject.record.note is None)
