"""cuDNN's fused convolutions: generated for a fake H100, and run on simulated kernels."""

from dataclasses import replace

import pytest
import torch
from torch import nn

import tunesmith
from tests.compiler.fake_h100 import generate, move_to_cuda
from tests.support import capture, generated_code, plan_with, publish
from tunesmith.compiler.primitives import cudnn_fused_convolution
from tunesmith.rules.alternatives import tunable_sites
from tunesmith.rules.registry import registered

aten = torch.ops.aten


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(8, 8, 1, bias=False)
        self.unfused = nn.Conv2d(8, 4, 1)
        self.norm = nn.BatchNorm2d(8)
        for values in (self.norm.weight, self.norm.bias, self.norm.running_mean):
            nn.init.normal_(values)
        self.eval().requires_grad_(False)

    def forward(self, x):
        y = (self.norm(self.second(self.first(x).relu())) + x).relu()
        return self.unfused(y).sigmoid(), y.flatten(1), y


def test_only_convolutions_before_a_relu_are_fused_on_a_gpu():
    pytest.importorskip("triton")
    captured = capture(Block().bfloat16(), torch.randn(2, 8, 6, 6, dtype=torch.bfloat16))
    offers = [v.name for t in tunable_sites(captured.graph, registered()) for v in t.space]
    assert "cudnn_fused" not in offers
    captured = replace(captured, graph=move_to_cuda(captured.graph))
    plan = plan_with(captured, "cudnn_fused")
    assert len(plan.choices) == 2
    code = generate(captured.graph, plan.rewrites(registered()))
    calls = ["cudnn_convolution_relu.default(", "cudnn_convolution_add_relu.default("]
    assert [code.count(f"= torch.ops.aten.{call}") for call in calls] == [1, 1]
    assert code.count("extern_kernels.convolution(") == 1


def test_the_folded_weights_and_bias_give_the_same_results(db):
    def with_residual(x, weight, residual, alpha, *rest):
        result = (torch.conv2d(x, weight, *rest) + alpha * residual).relu()
        return result.contiguous(memory_format=torch.channels_last)

    @tunesmith.rule(aten.convolution.default)
    def fused_anywhere(*args):
        return cudnn_fused_convolution(*args)

    model, x = Block(), torch.randn(2, 8, 6, 6)
    captured = capture(model, x)
    publish(db, captured, plan_with(captured, "fused_anywhere"))
    tunesmith.enable(db)
    with torch.library._scoped_library("aten", "IMPL") as simulated:
        simulated.impl("cudnn_convolution_add_relu", with_residual, "CPU")
        simulated.impl(
            "cudnn_convolution_relu", lambda x, w, *rest: with_residual(x, w, 0, 0, *rest), "CPU"
        )
        tuned, code = generated_code(model, x)
    assert code.count("= torch.ops.aten.cudnn_convolution_") == 2
    torch.testing.assert_close(tuned, model(x), check_stride=True)
