"""A stack of equal layers, as an ordinary script: python benchmarks/layers.py LAYERS [KIND]

It prints the seconds of its first step and of its fastest, and when it ended.
"""

import json
import sys
import time

import torch
from torch import nn

WIDTH, CALLS_A_LAYER = 48, 5  # in Dynamo's graph


class Prototypes(nn.Module):
    def __init__(self):
        super().__init__()
        self.prototypes = nn.Parameter(torch.randn(160, WIDTH))

    def forward(self, x):
        return x + (-torch.cdist(x, self.prototypes, p=1)).sigmoid() @ self.prototypes


class Gated(nn.Linear):
    def __init__(self):
        super().__init__(WIDTH, WIDTH)

    def forward(self, x):
        return x + 0.1 * (super().forward(x).sigmoid() * x)


def model_and_input(layers, kind="Prototypes"):
    model = nn.Sequential(*(globals()[kind]() for _ in range(int(layers))))
    return model.requires_grad_(False), torch.randn(200, WIDTH) / WIDTH


if __name__ == "__main__":
    model, x = model_and_input(*sys.argv[1:])
    compiled, seconds = torch.compile(model), []
    for _ in range(10):
        started = time.perf_counter()
        compiled(x)
        seconds.append(time.perf_counter() - started)
    print(json.dumps({"first": seconds[0], "step": min(seconds), "ended": time.time()}))
