"""Past a limit, the refusal takes little memory, says why, and leaves the program running."""

import itertools
import lzma
import resource
from contextlib import contextmanager

import psutil
import pytest
import torch

import tunesmith
from tests.handwritten.kernels import double, doubled, interpreted, listed
from tests.support import rows
from tunesmith import TunesmithError
from tunesmith.bench.shapes import read_shapes
from tunesmith.capture.call import capture_calls
from tunesmith.compiler import compilation
from tunesmith.exchange.importing import imported
from tunesmith.graph import keeping
from tunesmith.lookup.outbox import outbox
from tunesmith.replay.landscape import read_landscape
from tunesmith.storage.database import Database


@contextmanager
def capped():
    """A gibibyte more than the process has."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**30, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.fixture
def uncompiled(monkeypatch):
    monkeypatch.setattr(compilation.Compilation, "stock", lambda self: self.module.forward)


def test_a_graph_of_too_many_nodes_runs_as_stock(uncompiled, monkeypatch, db):
    monkeypatch.setattr(compilation, "MOST_NODES", 5)
    x, results = torch.randn(3), []
    long = torch.compile(lambda x: x.sin().cos().exp().tanh())
    (graph,) = capture_calls("long", lambda: results.append(long(x))).graphs
    assert graph.graph is None and "6 nodes, and the limit is 5" in graph.skipped
    Database(db, writable=True)
    tunesmith.enable(db)
    results.append(long(x))
    outbox.flush(60)
    assert rows(db, "select * from misses") == []
    assert [torch.equal(each, x.sin().cos().exp().tanh()) for each in results] == [True, True]


def test_a_graph_with_too_much_to_keep_is_skipped(uncompiled):
    first, results = torch.compile(lambda ids: ids[:2] + 1), []
    ids = torch.tensor(4).expand(2**40)
    capture_calls("imports", lambda: first(ids[:3]))
    with capped():
        (graph,) = capture_calls("huge", lambda: results.append(first(ids))).graphs[-1:]
    assert "would keep 8,192.0 GiB, and the limit" in graph.skipped
    assert results[0].tolist() == [5, 5]


def test_a_size_with_too_much_to_keep_is_left_out(uncompiled):
    first, results = torch.compile(lambda ids: ids[:2] + 1, dynamic=True), []
    calls = [torch.tensor([4]).expand(size) for size in (8, 2**40, 16)]
    (graph,) = capture_calls("growing", lambda: results.extend(map(first, calls))).graphs
    assert [*graph.seen.calls] == [(8,), (16,)]
    assert [each.tolist() for each in results] == [[5, 5]] * 3


def test_the_limit_is_for_all_copies_that_are_alive(monkeypatch):
    monkeypatch.setattr(keeping, "_total", 0)
    monkeypatch.setattr(keeping, "MOST_BYTES", 2**30)
    wide = torch.tensor(0, dtype=torch.uint8).expand(2**30)
    kept = keeping.kept_copy(wide[: 2**26]).numpy()
    with pytest.raises(keeping.TooMuchToKeep):
        keeping.require_room(wide[2**25 :])
    del kept
    keeping.require_room(wide[2**25 :])


def test_a_launch_with_too_much_to_keep_is_skipped(monkeypatch):
    monkeypatch.setattr(keeping, "MOST_BYTES", 100)
    kernel, results = listed(double, [16, 32]), []
    (launch,) = capture_calls("test", lambda: results.extend(doubled(kernel, 64))).kernels
    assert "capture would keep" in launch.skipped and torch.equal(2 * results[0], results[1])


def test_an_endless_axis_is_refused():
    with capped(), pytest.raises(TunesmithError, match="over 1024 values"):
        tunesmith.autotune({"BLOCK": itertools.count()})(interpreted(double))


@pytest.mark.parametrize(
    ("read", "message"),
    [
        (read_landscape, "more than 256 MiB"),
        (lambda path: read_shapes(path, ["n"]), "larger than 1 MB"),
        (lambda path: imported(str(path.with_suffix(".db")), [str(path)], None), "limit of 1 MiB"),
    ],
)
def test_a_huge_file_is_refused(tmp_path, read, message):
    with (path := tmp_path / "E=8,N=64,device_name=GPU.json").open("wb") as file:
        file.truncate(64 << 30)  # with no blocks
    with capped(), pytest.raises(TunesmithError, match=message):
        read(path)


@pytest.mark.parametrize(
    ("streams", "message"),
    [
        ([(b"0" * 2**20, 4096)], "more than 256 MiB"),
        ([(b"a," * 5000, 1), (b"\n1" * 10_000, 1)], "more than 32,000,000 cells"),
        ([(b"a," * 50_000, 1)], "that line has over"),
    ],
    ids=range(3),
)
def test_a_small_file_that_unpacks_to_a_huge_table_is_refused(tmp_path, streams, message):
    packed = b"".join(lzma.compress(text, preset=0) * repeats for text, repeats in streams)
    (path := tmp_path / "landscape.csv.xz").write_bytes(packed)
    with capped(), pytest.raises(TunesmithError, match=message):
        read_landscape(path)
