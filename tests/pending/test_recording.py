"""What a lookup leaves of a graph that it has no plan for."""

import random
import sqlite3
from contextlib import closing

import pytest
import torch

from tests.support import python, rows, succeeded
from tunesmith.exchange.snapshot import export_snapshot
from tunesmith.pending import defining
from tunesmith.storage import misses


def square(a):
    return a @ a


@pytest.fixture
def traces(monkeypatch):
    made, trace = [], defining.trace
    monkeypatch.setattr(defining, "trace", lambda *args: made.append(1) or trace(*args))
    return made


def test_a_graph_is_traced_once_and_counted_each_time(miss, traces):
    for count in (1, 2):
        (found,) = miss(square, [torch.randn(8, 4, 4)])
        assert (found.label, found.count, found.state) == ("square", count, "pending")
    assert len(traces) == 1


def test_what_cannot_be_written_costs_no_trace(miss, traces, database, tmp_path, monkeypatch):
    export_snapshot(database, snapshot := tmp_path / "snapshot", force=False)
    assert miss(square, [torch.randn(4, 4)], place=snapshot) == []
    with monkeypatch.context() as patch:
        patch.setattr(misses, "MOST_UNTUNED", 0)
        assert miss(square, [torch.randn(4, 4)]) == []
    monkeypatch.setattr(misses.os, "access", lambda *_: False)  # root may write to any file
    assert miss(square, [torch.randn(4, 4)]) == []
    assert traces == []


def test_no_value_of_an_input_a_weight_or_a_constant_is_stored(miss, db):
    scale, secret = torch.tensor(73519.0), torch.full([3], 86243.0)

    def model(x, ids):
        return (x[ids] * scale + secret + torch.tensor([91637.0, 91637.0, 91637.0])).sum()

    (found,) = miss(model, [torch.full([60000, 3], 64189.0), torch.tensor([57331])])
    (stored,) = rows(db, "select definition from misses")[0]
    assert found.state == "pending" and "aten.index.Tensor" in stored
    assert not [value for value in ("73519", "86243", "91637", "64189", "57331") if value in stored]


def test_random_states_are_left_alone(miss):
    def noisy(x):
        return torch.nn.functional.dropout(x) + torch.rand_like(x)

    x, drawn = torch.ones(4), []
    for run in (lambda: noisy(x), lambda: miss(noisy, [x])):
        torch.manual_seed(1)
        random.seed(1)
        run()
        drawn.append((torch.rand(()), random.random()))
    assert drawn[0] == drawn[1]


def test_a_dynamic_graph_keeps_the_ends_of_each_octave_that_it_met(miss):
    calls = [[torch.randn(n, 4, 4)] for n in (10, 9, 12, 11, 300)]
    (found,) = miss(lambda a: a.sum(0) * 2, *calls, dynamic=True)
    assert (found.count, [point[0] for point in found.sizes]) == (1, [9, 12, 300])


def test_one_example_of_an_integer_argument_is_kept_for_each_size(miss):
    for token in (517, 90210):
        calls = [[torch.randn(8), token], [torch.randn(8), token + 1]]
        (found,) = miss(lambda a, token: a + token, *calls, dynamic=True)
    assert (found.count, found.sizes) == (2, [[8, 517]])


def test_a_graph_that_cannot_be_traced_waits_and_is_not_traced_again(miss, monkeypatch):
    monkeypatch.setattr(defining, "trace", lambda *_: 1 / 0)
    miss(square, [torch.randn(4, 4)])
    monkeypatch.undo()
    (found,) = miss(square, [torch.randn(4, 4)])
    assert (found.state, found.count) == ("waiting", 2) and "ZeroDivisionError" in found.note


def test_a_count_is_written_at_exit_and_a_held_lock_does_not_keep_the_program(db, database):
    code = """
import sys, types
from tunesmith.lookup import outbox
from tunesmith.storage import location, misses

outbox._MOST_DELAY = 1e6
outbox.outbox.flush.__func__.__defaults__ = (float(sys.argv[2]),)
target = types.SimpleNamespace(key="target", to_json=dict)
outbox.outbox.post(location.resolve(sys.argv[1]), misses.Sighting(target, "a", "graph", "a", ""))
"""
    succeeded(python("-c", code, db, 60))
    with closing(sqlite3.connect(db, isolation_level=None)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        assert python("-c", code, db, 1).stderr == ""
    assert rows(db, "select count from misses") == [(1,)]
