"""Misses are counted by many at once, and merged; ranks read plans up to one mark."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from torch import distributed

from tests.storage.contents import TARGET, everything, tune_graph, variant
from tunesmith.compiler import ranks
from tunesmith.lookup.service import Lookup
from tunesmith.storage import misses
from tunesmith.storage.database import Database
from tunesmith.storage.merging import merge

SEEN = misses.Sighting(TARGET, "key", "graph", "forward", "a.py", 1, [], misses.Definition([1], 8))


def untuned(database):
    return misses.in_states(database, ["pending", "waiting"])


def test_counts_from_many_writers_add_up(place):
    database = Database(place, writable=True)
    with ThreadPoolExecutor(8) as threads:
        sightings = [[replace(SEEN, sizes=[(1 << n,)])] for n in range(8)]
        list(threads.map(misses.record, [database] * 8, sightings))
    (miss,) = untuned(database)
    assert (miss.count, len(miss.sizes), misses.definition_of(database, miss)) == (8, 8, [1])
    assert misses.standing(database, TARGET.key, "key") == "known"


def test_new_sizes_keep_a_miss_pending_and_a_later_miss_reopens_it(place):
    database, again = Database(place, writable=True), replace(SEEN, definition=None, sizes=[(9,)])
    misses.record(database, [SEEN])
    (read,) = untuned(database)
    misses.record(database, [again])
    misses.settle(database, read, "tuned", None)
    (read,) = untuned(database)
    misses.settle(database, read, "tuned", None)
    assert untuned(database) == []
    misses.record(database, [again])
    assert [(each.state, each.count) for each in untuned(database)] == [("pending", 3)]


def test_an_import_merges_misses_once(new_place):
    source, into = (Database(new_place(), writable=True) for _ in range(2))
    misses.record(source, [replace(SEEN, count=5, sizes=[(3,)]), replace(SEEN, key="other")])
    misses.record(into, [replace(SEEN, definition=None, sizes=[(40,)])])
    assert merge(source, into)["misses"] == 1
    once = everything(into.url)
    assert merge(source, into)["misses"] == 0 and everything(into.url) == once
    both, _ = untuned(into)
    assert (both.count, both.sizes, both.state) == (5, [[3], [40]], "pending")


@pytest.fixture
def torchrun(monkeypatch):
    """Its store, as its ranks find it."""
    store = distributed.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    monkeypatch.setenv("TORCHELASTIC_USE_AGENT_STORE", "True")
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("MASTER_PORT", str(store.port))
    return store


def test_ranks_get_the_same_plans_while_a_run_publishes(place, torchrun, monkeypatch):
    def plans_of(rank):
        return rank.stored_choices(TARGET.key, ["graph", "other"])

    tune_graph(place, mm="old")
    assert plans_of(early := Lookup(place)) == [{"mm": variant("old")}]
    tune_graph(place, mm="new")
    tune_graph(place, "other", mm="new")
    assert plans_of(early) == plans_of(Lookup(place)) == [{"mm": variant("old")}]
    monkeypatch.setenv("TORCHELASTIC_RESTART_COUNT", "1")
    assert plans_of(Lookup(place)) == [{"mm": variant("new")}] * 2


def test_a_slow_store_is_not_taken_for_a_silent_database(db, torchrun, monkeypatch):
    tune_graph(db, mm="new")
    store = ranks.shared_store()
    monkeypatch.setattr(ranks, "shared_store", lambda: time.sleep(2.5) or store)
    assert Lookup(db).stored_choices(TARGET.key, ["graph"]) == [{"mm": variant("new")}]


def test_ranks_agree_on_a_database_that_appears_after_the_first_looked(db, torchrun):
    with (early := Lookup(db)).harmless():
        early.stored_choices(TARGET.key, ["graph"])
    tune_graph(db, mm="new")
    assert [rank.stored_choices(TARGET.key, ["graph"]) for rank in (early, Lookup(db))] == [[], []]
