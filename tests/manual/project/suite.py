import torch

import tunesmith

tunesmith.benchmark(
    torch.neg, lambda rows: torch.randn(rows, 1024), grid={"rows": [64]}, providers=["eager"]
)
