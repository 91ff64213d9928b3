"""An RMS norm in eager mode, compiled, and as torch's own operator.

tunesmith bench examples/suite.py
"""

import torch

import tunesmith


def rms_norm(x, weight):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6) * weight).to(x.dtype)


def library(x, weight):
    return torch.nn.functional.rms_norm(x, weight.shape, weight, eps=1e-6)


def inputs(rows, width, dtype):
    return torch.randn(rows, width, dtype=dtype), torch.randn(width, dtype=dtype)


tunesmith.benchmark(
    rms_norm,
    inputs,
    grid={"rows": [64, 1024], "width": [1024], "dtype": [torch.float32]},
    providers=["eager", "default", library],
    directions=["forward", "backward"],
)
