"""A stack of equal layers, as an ordinary script: python benchmarks/layers.py LAYERS [train]

It prints the seconds of its first step and of its fastest.
"""

import json
import sys
import time

import torch
from torch import nn


class Layer(nn.Module):
    """Soft assignment to prototypes, and a gated mix of what was assigned."""

    def __init__(self, width=48, prototypes=160):
        super().__init__()
        self.prototypes = nn.Parameter(torch.randn(prototypes, width))
        self.norm, self.gate = nn.LayerNorm(width), nn.Linear(width, width)

    def forward(self, x):
        normed = self.norm(x)
        weights = (-0.125 * torch.cdist(normed, self.prototypes, p=1)).softmax(-1)
        return x + torch.sigmoid(self.gate(normed)) * (weights @ self.prototypes).tanh()


NODES_A_LAYER = 10  # calls in Dynamo's graph


def model_and_input(layers):
    return nn.Sequential(*(Layer() for _ in range(layers))), torch.randn(200, 48)


if __name__ == "__main__":
    model, x = model_and_input(int(sys.argv[1]))
    trains, compiled = "train" in sys.argv, torch.compile(model)
    seconds = []
    for _ in range(10):
        started = time.perf_counter()
        with torch.set_grad_enabled(trains):
            loss = compiled(x).square().mean()
        if trains:
            loss.backward()
        seconds.append(time.perf_counter() - started)
    print(json.dumps({"first_step": seconds[0], "step": min(seconds)}))
