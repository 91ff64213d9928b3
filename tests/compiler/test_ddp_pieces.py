"""The pieces that DDP cuts a graph into, in a group of one."""

import pytest
import torch
from torch import nn

import tunesmith
from tests.compiler.test_dynamic import publish_range
from tests.support import plan_with
from tunesmith.capture.call import capture_calls
from tunesmith.compiler.graph_key import describe
from tunesmith.compiler.piece import _with_strides


@pytest.fixture
def group(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


class Products(nn.Module):
    """Two pieces that need no generated kernel, and whose backward graphs compile late."""

    def __init__(self):
        super().__init__()
        self.first = nn.Parameter(torch.randn(8, 512))
        self.last = nn.Parameter(torch.randn(512, 512))

    def forward(self, x):
        return x @ self.first @ self.last


def test_a_dynamic_piece_gets_its_plan_within_its_range_and_stock_beyond(group, db):
    @tunesmith.rule(torch.ops.aten.mm)
    def doubled(a, b):  # wrong, so that it shows
        return torch.addmm(a @ b, a, b)

    def step(compiled, rows):
        x = torch.ones(rows, 8)
        torch._dynamo.mark_dynamic(x, 0)
        model.zero_grad()
        (y := compiled(x)).backward(torch.ones_like(y))
        return y.detach(), model.first.grad, model.last.grad

    model = Products()
    parallel = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
    _, last = capture_calls("ddp", lambda: step(torch.compile(parallel), 6)).graphs
    assert (last.calls, list(last.seen.calls)) == (1, [(6,)])
    publish_range(db, last, plan_with(last, "doubled", "mm f32[6,512] f32[512,512]"), 4, 16)
    tunesmith.enable(db)
    compiled = torch.compile(parallel)
    for rows, factor in [(9, 2), (20, 1)]:
        y, _, gradient = step(compiled, rows)
        expected = step(parallel, rows)
        torch.testing.assert_close(
            [y, gradient], [factor * expected[0], expected[2]], rtol=1e-4, atol=1e-3
        )


def test_a_result_is_given_the_strides_that_the_next_piece_expects():
    padded = torch.randn(3, 8)[:, :5]
    fitted = _with_strides(padded, (5, 1))
    assert fitted.stride() == (5, 1) and torch.equal(fitted, padded)
    assert _with_strides(fitted, (5, 1)) is fitted


def test_ranks_that_name_their_own_gpus_share_rank_zeros_key(request):
    def described(rank):
        graph = torch.fx.Graph()
        x = graph.call_function(torch.ones, (4,), {"device": rank})
        graph.output(
            graph.call_method("to", (graph.call_method("cuda", (x, rank)), f"cuda:{rank}"))
        )
        return describe(torch.fx.GraphModule({}, graph), [], None)

    alone = described(0)
    assert described(1) != alone
    request.getfixturevalue("group")
    assert described(1) == described(0) == alone
