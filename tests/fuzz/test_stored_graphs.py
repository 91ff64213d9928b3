"""A damaged definition is refused, or is a graph that runs as it says."""

import json
import signal
from contextlib import suppress
from functools import partial

import pytest
import torch

from tests.fuzz.damage import damaged
from tests.fuzz.test_parsers import accepted
from tests.pending.conftest import database, miss  # noqa: F401
from tunesmith.graph.evaluate import call, evaluate
from tunesmith.graph.samples import make_inputs
from tunesmith.pending import apart, graphs
from tunesmith.pending.errors import NeedsCapture, NotHere, refusing
from tunesmith.pending.targets import stored_target
from tunesmith.storage import misses


@pytest.fixture
def stored(miss, database):  # noqa: F811
    """A definition, and what rebuilds it with another graph in its place."""
    inputs = [torch.randn(6, 4), torch.tensor([0, 2, 1])]
    (found,) = miss(lambda x, ids: (x[ids] @ x.T).softmax(1).flatten(), inputs, dynamic=True)
    data, target = misses.definition_of(database, found), stored_target(found.target)

    def rebuilt(graph):
        with refusing():
            changed = data | {"graph": json.loads(json.dumps(graph))}
            return graphs.rebuilt_graph(found, changed, target, database, is_local=True)

    return data, rebuilt


def test_a_damaged_graph_is_refused_or_gives_the_sizes_that_it_claims(stored, monkeypatch):
    data, rebuilt = stored
    monkeypatch.setattr(graphs, "check_apart", lambda check: check())  # a fork each is slow
    ran = 0
    for captured in accepted(rebuilt, (NeedsCapture, NotHere), damaged(data["graph"], 200)):
        graph, samples = captured.graph, captured.samples
        if any(node.opaque for node in graph.nodes):
            continue
        made = make_inputs([*map(graph.spec, samples)], [*samples.values()], 0)
        values = dict(zip(samples, made, strict=True))
        with suppress(IndexError, RuntimeError):  # fake tensors let some pass; that fails a trial
            evaluate(graph, values, graph.live - {*graph.inputs}, partial(call, graph))
            ran += 1
        for index in graph.live & values.keys():
            assert tuple(values[index].shape) == graph.spec(index).size
    assert ran


def test_a_check_is_held_to_its_memory_and_its_time(monkeypatch):
    with pytest.raises(ValueError, match="too much memory"):
        apart.check_apart(partial(bytes, 5 << 30))  # pages that are never touched
    monkeypatch.setattr(apart, "_MOST_SECONDS", 0.1)
    with pytest.raises(NotHere, match="takes too long"):
        apart.check_apart(signal.pause)
