"""Models for the template rules. As a script, it runs them under Triton's interpreter."""

import sys

import torch
from torch import nn
from torch.nn import functional as F

import tunesmith
from tests.distances import steps
from tests.support import capture, generated_code, publish
from tunesmith.lookup.plan import Plan
from tunesmith.rules import inductor_templates
from tunesmith.rules.alternatives import tunable_sites
from tunesmith.rules.registry import registered


class Bottleneck(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolutions = nn.ModuleList(
            nn.Conv2d(wide, narrow, taps, padding=taps // 2, bias=False)
            for wide, narrow, taps in ((32, 24, 1), (24, 24, 3), (24, 32, 1))
        )
        self.norms = nn.ModuleList(nn.BatchNorm2d(c.out_channels) for c in self.convolutions)
        for norm in self.norms:
            for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                nn.init.uniform_(values, 0.5, 1.5)
        self.eval().requires_grad_(False)

    def forward(self, x):
        y = self.norms[0](self.convolutions[0](x)).relu()
        y = self.norms[1](self.convolutions[1](y)).relu()
        return (self.norms[2](self.convolutions[2](y)) + x).relu()


def linear_gelu(x, weight, bias):
    return F.gelu(F.linear(x, weight, bias))


def starting_plan(graph, **changes):
    """At each site, the Triton template's point nearest to its start with these changes."""
    choices = {
        tunable.site.key: min(branch, key=lambda v: steps(branch, v, branch.start | changes))
        for tunable in tunable_sites(graph, registered())
        for branch in tunable.space.branches
        if branch.name.startswith("triton_")
    }
    assert choices, "no site offers a template"
    return Plan(choices)


def templates_run(db, function, *inputs, backward=False, options=None, **changes):
    """How many templates a tuned compile launches. Its results must be eager's."""
    captured = capture(function, *inputs, options=options)
    publish(db, captured, starting_plan(captured.graph, **changes))
    tunesmith.enable(db)
    tuned, code = generated_code(function, *inputs, backward=backward, options=options)
    tunesmith.disable()
    eager = function(*inputs)
    if backward:
        eager = eager, *torch.autograd.grad(eager.sum(), [x for x in inputs if x.requires_grad])
    tolerance = 1e-3 if inputs[0].itemsize == 4 else 5e-2
    torch.testing.assert_close(tuned, eager, atol=tolerance, rtol=tolerance, check_stride=True)
    return sum("triton_tem" in line and ".run(" in line for line in code.splitlines())


def _simulate(db):
    from triton import language
    from triton.language.extra import libdevice

    libdevice.sqrt = lambda x: language.sqrt(x)  # the interpreter has no libdevice
    libdevice.rsqrt = lambda x: language.rsqrt(x)
    inductor_templates._suits_triton = lambda *_: True
    options = {"cpu_backend": "triton"}
    image = torch.randn(2, 32, 5, 3).contiguous(memory_format=torch.channels_last)
    print(templates_run(db, Bottleneck(), image, options=options))

    def grouped(x, weight, bias):
        return F.conv2d(x, weight, bias, stride=(2, 1), padding=(0, 1), groups=2).relu()

    inputs = torch.randn(2, 18, 7, 4), torch.randn(20, 9, 3, 2), torch.randn(20)
    print(templates_run(db, grouped, *inputs, options=options))
    inputs = torch.randn(3, 7, 40, requires_grad=True), torch.randn(24, 40), torch.randn(24)
    print(
        templates_run(
            db, lambda *a: F.linear(*a).sigmoid(), *inputs, backward=True, options=options
        )
    )


if __name__ == "__main__":
    _simulate(sys.argv[1])
