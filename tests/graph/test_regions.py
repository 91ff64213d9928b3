import torch

from tests.compiler.fake_h100 import move_to_cuda
from tests.support import capture
from tunesmith.graph.laying_out import laid_out
from tunesmith.graph.regions import neighbourhood, stand_in, with_fixed_noise
from tunesmith.graph.site import Site
from tunesmith.graph.survey import survey
from tunesmith.rules.alternatives import tunable_sites
from tunesmith.rules.registry import registered


def operators(graph):
    return [node.op.split(".")[1] for node in graph.nodes if "." in node.op]


def region(captured, label):
    (tunable,) = (t for t in tunable_sites(captured.graph, registered()) if label in t.site.label)
    return neighbourhood(captured.graph, tunable.nodes[0]).graph


def test_a_site_is_timed_with_what_can_fuse_with_it_and_no_more():
    def model(x, w, v):
        shared = x.cos()
        return (shared.exp() @ w).tanh().amax(-1).log(), shared @ v

    captured = capture(model, torch.randn(8, 4), torch.randn(4, 3), torch.randn(4, 2))
    assert operators(region(captured, "f32[4,3]")) == ["exp", "mm", "tanh", "amax"]


def test_equal_regions_of_different_graphs_are_one_task():
    x, w = torch.randn(8, 4), torch.randn(4, 3)
    small = capture(lambda x, w: (x @ w).tanh(), x, w)
    large = capture(lambda w, y, x: (y.sin(), (x.cumsum(0) @ w).tanh()), w, torch.randn(5), x)
    assert region(small, "mm").key == region(large, "mm").key


def test_skinny_products_of_one_input_share_a_region_on_a_gpu_alone():
    def model(x, q, k, other):
        shared = x.cos()
        return (shared @ q).tanh(), shared @ k, x @ other

    weights = (torch.randn(256, width) for width in (512, 256, 300))
    graph = capture(model, torch.randn(1, 4, 256), *weights).graph
    q, k, other = (i for i, node in enumerate(graph.nodes) if node.op == "aten.mm.default")
    assert operators(neighbourhood(graph, q).graph).count("mm") == 1
    graph = move_to_cuda(graph)
    together = neighbourhood(graph, k).graph
    assert together.key == neighbourhood(graph, q).graph.key
    assert [op for op in operators(together) if "view" not in op] == ["cos", "mm", "tanh", "mm"]
    assert operators(neighbourhood(graph, other).graph).count("mm") == 1


def test_dropout_is_timed_as_it_is_checked_as_an_input_and_the_step_keeps_its_backward():
    captured = capture(
        lambda x: torch.dropout(x @ x, 0.5, True), torch.randn(4, 4, requires_grad=True)
    )
    whole = stand_in(captured.graph).graph
    assert whole == captured.graph
    assert len(with_fixed_noise(whole).inputs) == len(whole.inputs) + 1
    assert whole.gradients == captured.graph.gradients != ()


def test_an_operator_that_fails_on_remade_values_is_cut_out_alone():
    def model(a):
        return torch.linalg.cholesky(a) @ a

    noise = torch.randn(16, 16)
    captured = capture(model, noise @ noise.T + torch.eye(16))
    failures = survey(captured.graph, captured.samples, (), captured.target).failures
    graph = captured.graph.with_opaque(failures)
    assert survey(graph, captured.samples, (), captured.target).failures == {}
    assert "mm" in operators(stand_in(graph).graph)


def test_a_region_takes_new_layouts_but_for_an_output_with_gaps():
    graph = capture(lambda x: (x.sin(), x.cos()), torch.randn(4, 6)).graph
    (given,), (dense, apart) = graph.inputs, graph.outputs
    strides = {given: (1, 4), dense: (1, 4), apart: (12, 1)}
    region = laid_out(graph.part([dense, apart]), strides, keep_sites=True).graph
    assert [region.spec(at).stride for at in (*region.inputs, *region.outputs)] == [
        (1, 4),
        (1, 4),
        (6, 1),
    ]
    sine = next(at for at, node in enumerate(region.nodes) if node.op == "aten.sin.default")
    assert Site.of_node(region, sine).key == Site.of_node(graph, dense).key


def test_a_stall_does_not_make_the_other_operators_look_too_small(monkeypatch):
    captured, readings = capture(lambda a: (a @ a).exp(), torch.randn(4, 4)), iter([5.0, 5.0, 5.0])
    monkeypatch.setattr("tunesmith.graph.survey.time_once", lambda *_: next(readings, 1e-5))
    seconds = survey(captured.graph, captured.samples, (), captured.target).seconds
    assert [*seconds.values()] == [1e-5, 1e-5]
