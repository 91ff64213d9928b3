import torch

import tunesmith

tunesmith.benchmark(torch.ops.aten._cdist_forward, providers=["eager"])
