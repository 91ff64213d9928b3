"""A stored graph becomes what a capture gives, unless it is unsafe or its indices are."""

import json
import sqlite3
from contextlib import closing
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.support import capture, rows, whole_problem
from tunesmith.compiler.compilation import Compilation
from tunesmith.coordinator.settings import Settings
from tunesmith.pending import apart, work
from tunesmith.pending.errors import NeedsCapture
from tunesmith.pending.graphs import rebuilt_graph
from tunesmith.pending.targets import stored_target
from tunesmith.storage import misses


@pytest.fixture
def rebuilt(miss, database):
    def rebuilt(function, *calls, **more):
        (found,) = miss(function, *calls, **more)
        assert found.state == "pending", found.note
        data, target = misses.definition_of(database, found), stored_target(found.target)
        return rebuilt_graph(found, data, target, database, is_local=True)

    return rebuilt


@pytest.fixture
def captured(monkeypatch):
    """Without compiling."""
    monkeypatch.setattr(Compilation, "stock", lambda self: self.module.forward)
    return capture


def is_finite_on_made_up_values(graph):
    problem = whole_problem(graph)
    results = problem.reference(problem.inputs(0), exact=True).outputs
    return all(each.isfinite().all() for each in results)


class Deep(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm = nn.Embedding(11, 64), nn.BatchNorm1d(64).eval()
        self.layers = nn.Sequential(*(nn.Linear(64, 64) for _ in range(6)))

    def forward(self, ids, labels):
        return functional.cross_entropy(self.layers(self.norm(self.table(ids))).exp(), labels)


@pytest.mark.parametrize("dynamic", [False, True])
@torch._dynamo.config.patch(specialize_float=True)  # as Inductor has it do for an epsilon
def test_a_training_step_comes_back_as_it_is_captured(rebuilt, captured, dynamic):
    model, inputs = Deep(), [torch.arange(7), torch.arange(7)]
    ours, theirs = (
        rebuilt(model, inputs, dynamic=dynamic),
        captured(model, *inputs, dynamic=dynamic),
    )
    assert (ours.identity, ours.program) == (theirs.identity, theirs.program)
    assert ours.graph.key == replace(theirs.graph, runs_backward=True).key
    assert ours.graph.provenance == theirs.graph.provenance
    assert json.dumps(ours.options) == json.dumps(theirs.options)
    assert is_finite_on_made_up_values(ours)


IDS = torch.tensor([1, 0, 2, 3, 0, 1, 2, 3])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, ids: x[ids + 2] + x[:5][ids.view(2, 4).flatten()],
        lambda x, ids: x[(ids * ids + 7) % 9] * (ids > 0)[:, None],
        lambda x, ids: x[ids.cumsum(0).clamp(0, 8)] + x.gather(1, ids[:, None] // 3),
        lambda x, ids: x.index_copy(0, ids, x[1:]) + x[x.argmax(0)[:1]],
    ],
)
def test_made_up_indices_stay_in_range(rebuilt, function):
    assert is_finite_on_made_up_values(rebuilt(function, [torch.randn(9, 2), IDS]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, ids: x[ids + ids.flip(0)],
        lambda x, ids: x[ids.cumsum(0) // 2],
        lambda x, ids: x[x[:, 0].abs().long()],
        lambda x, ids: x[:4].index_put([ids], x[1:]),
        lambda x, ids: functional.embedding_bag(ids, x, ids[1:3]),
    ],
)
def test_indices_with_no_provable_bounds_wait_for_a_capture(rebuilt, function):
    with pytest.raises(NeedsCapture, match="no provable bounds"):
        rebuilt(function, [torch.randn(9, 2), IDS])


def test_a_cuda_graph_is_checked_with_no_gpu_in_sight(miss, database, monkeypatch):
    (found,) = miss(lambda a: a @ a, [torch.randn(4, 4)])
    data = misses.definition_of(database, found)
    data["graph"] = json.loads(json.dumps(data["graph"]).replace('"cpu"', '"cuda"'))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    ours = rebuilt_graph(found, data, stored_target(found.target), database, is_local=False)
    assert ours.graph.spec(0).device == "cuda"


@pytest.mark.parametrize(
    "failure", [None, BlockingIOError("fork"), torch.OutOfMemoryError("CUDA out of memory")]
)
def test_a_failure_that_may_pass_leaves_it_pending(miss, db, database, monkeypatch, failure):
    monkeypatch.setattr(apart, "_MOST_SECONDS", 0)
    if failure:
        monkeypatch.setattr(work, "rebuilt_graph", Mock(side_effect=failure))
    found = miss(lambda a: a @ a, [torch.randn(4, 4)])
    (outcome,) = work.Round(Settings.checked(db, None, None), database, [], print).run(found)
    assert outcome.state == "pending" and str(failure or "takes too long") in outcome.note


def tensor(*size):
    return {"tensor": ["torch.float32", "cpu", size, [1] * len(size)]}


def with_node(op, args, result=None, **kwargs):
    return lambda data: data["graph"]["nodes"].append([op, result or tensor(4), args, kwargs, None])


def test_each_bad_row_is_named_and_the_others_are_tuned(miss, db, database, tmp_path, monkeypatch):
    (good,) = miss(lambda a: a @ a, [torch.randn(4, 4)])
    file, first = str(tmp_path / "file"), {"node": 0}
    edits = {
        "not a pure operator on tensors": with_node("aten.from_file.default", [file, True, 4]),
        "aten._print.default is not a pure": with_node("aten._print.default", ["text"]),
        "aten.mul_.Scalar is not a pure": with_node("aten.mul_.Scalar", [first, 2]),
        "'os.system' is not a registered": with_node("os.system", ["true"]),
        "does not have": with_node("aten.sin.default", [first], **{"x=print()": 1}),
        "not a plain word": with_node("aten.gelu.default", [first], approximate="');print('"),
        "does not come before it": with_node("aten.sin.default", [{"node": 9}]),
        "takes over 64 GiB": with_node("aten.ones.default", [[1 << 40]], tensor(1 << 40)),
        "that is claimed for it": with_node("aten.ones.default", [[1 << 40]]),
        "a formula is malformed": lambda data: data["graph"]["formulas"].append("print(1)"),
        "over 256 terms": lambda data: data["graph"]["formulas"].append(["Pow", 9, 9**9]),
        "which a database may not": lambda d: d["options"].update(profile_bandwidth_output=file),
        "KeyError: 'graph'": lambda data: data.pop("graph"),
    }
    ((stored,),) = rows(db, "select definition from misses")
    texts = {"no definition in JSON": "{", "has no definition": "[" * 100_000}
    for note, edit in edits.items():
        edit(data := json.loads(stored))
        texts[note] = json.dumps(data)
    same = "created, target_key, kind, label, workload, sizes, weight, count, last_seen, state"
    with closing(sqlite3.connect(db)) as connection, connection:
        copy = f"insert into misses (key, definition, {same}) select ?, ?, {same} from misses"
        connection.executemany(f"{copy} where id = 1", texts.items())
        connection.execute("update misses set count = 'x', weight = 'y' where id = 2")
    jobs = []

    def job(workload, settings):
        jobs.append([each.key for each in workload.graphs])
        raise work.TunesmithError("no workers")

    monkeypatch.setattr(work, "run_apart", job)
    pending = misses.in_states(database, ["pending"])
    work.Round(Settings.checked(db, None, None), database, [], print).run(pending)
    waiting = misses.in_states(database, ["waiting"])
    assert {each.key: each.key in each.note for each in waiting} == dict.fromkeys(texts, True)
    assert jobs == [[good.key]] and not (tmp_path / "file").exists()
