import torch
from torch import nn

from tests.support import capture
from tunesmith.capture.call import capture_call
from tunesmith.capture.recorder import Recorder
from tunesmith.compiler import hook
from tunesmith.graph.samples import Kept, Remade
from tunesmith.rules.alternatives import tunable_sites
from tunesmith.rules.registry import registered


@torch.library.custom_op("tunesmith_tests::ranks", mutates_args=())
def ranks(x: torch.Tensor) -> torch.Tensor:
    return x.argsort(0)


ranks.register_fake(lambda x: torch.empty_like(x, dtype=torch.int64))


def labels(captured):
    return [tunable.site.label for tunable in tunable_sites(captured.graph, registered())]


def reasons(captured):
    return {node.op: node.opaque for node in captured.graph.nodes if node.opaque}


def test_forward_and_backward_are_captured_before_decomposition_under_autocast():
    def model(a, b):
        with torch.autocast("cpu", torch.bfloat16):
            return (a @ b).float().softmax(-1)

    captured = capture(model, torch.randn(8, 2, 3, requires_grad=True), torch.randn(8, 3, 4))
    assert labels(captured) == [
        "bmm bf16[8,2,3] bf16[8,3,4]",
        "_softmax f32[8,2,4]",
        "_softmax_backward_data f32[8,2,4] f32[8,2,4]",
        "bmm bf16[8,2,4] bf16[8,4,3]",
    ]


def test_each_side_of_a_graph_break_is_captured_also_from_warm_caches():
    def model(x):
        y = x @ x
        torch._dynamo.graph_break()
        return y @ y.mT

    x = torch.randn(8, 4, 4)
    cold = capture_call(model, [x], {}).graphs
    torch._dynamo.utils.counters.clear()
    warm = capture_call(model, [x], {}).graphs
    assert torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"] == 2
    assert [graph.key for graph in warm] == [graph.key for graph in cold]
    assert [labels(graph) for graph in warm] == [["bmm f32[8,4,4] f32[8,4,4]"]] * 2


def test_the_program_gets_stocks_results_and_random_numbers():
    model = nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(0.5))
    x, seen = torch.randn(16, 4), []
    for handler in (None, recorder := Recorder()):
        hook.forget_compiled_code()
        hook.set_handler("capture", handler)
        torch.manual_seed(1)
        seen.append((torch.compile(model)(x), torch.rand(1)))
    hook.set_handler("capture", None)
    assert list(recorder.calls.values()) == [1]
    torch.testing.assert_close(seen[0], seen[1], rtol=0, atol=0)
    assert model[0].num_batches_tracked == 2


def test_indices_keep_their_values_and_weights_do_not():
    ids = torch.tensor([3, 1, 3])
    samples = capture(lambda w, i: w[i], torch.randn(5, 4), ids).samples
    assert isinstance(samples[0], Remade)
    assert isinstance(samples[1], Kept)
    assert torch.equal(samples[1].values, ids)


def test_a_custom_operator_and_what_needs_its_indices_are_set_aside():
    captured = capture(lambda x: (x @ x).gather(0, ranks(x)) @ x[:, :2], torch.randn(4, 4))
    assert "custom operator" in reasons(captured)["tunesmith_tests.ranks.default"]
    assert "indices" in reasons(captured)["aten.gather.default"]
    assert labels(captured) == ["mm f32[4,4] f32[4,4]", "mm f32[4,4] f32[4,2]"]


def test_control_flow_is_set_aside():
    def model(x, flag):
        return torch.cond(flag, torch.sin, torch.cos, (x,)) @ x

    captured = capture(model, torch.randn(4, 4), torch.tensor(True))
    assert "control flow" in reasons(captured)["cond"]
    assert labels(captured) == ["mm f32[4,4] f32[4,4]"]


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_data_dependent_sizes_are_set_aside():
    captured = capture(lambda x: (x.nonzero(), x @ x), torch.randn(4, 4))
    assert "data-dependent" in reasons(captured)["aten.nonzero.default"]
    assert labels(captured) == ["mm f32[4,4] f32[4,4]"]


def test_a_collective_is_set_aside(monkeypatch):
    from torch.distributed._functional_collectives import all_reduce

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        captured = capture(lambda x: all_reduce(x, "sum", [0]) @ x, torch.randn(4, 4))
    finally:
        torch.distributed.destroy_process_group()
    assert "collective" in reasons(captured)["_c10d_functional.all_reduce.default"]
    assert labels(captured) == ["mm f32[4,4] f32[4,4]"]


def test_function_transforms_are_captured():
    gradients = torch.vmap(torch.func.grad(lambda x: (x @ x).sum()))
    assert any("mm" in label for label in labels(capture(gradients, torch.randn(3, 4, 4))))


def test_a_graph_that_cannot_be_tuned_says_why():
    captured = capture(lambda x: x @ x, torch.randn(4, 4), options={"freezing": True})
    assert "freezing" in captured.skipped
