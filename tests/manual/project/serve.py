import torch

torch.compile(lambda a, b: torch.cdist(a, b, p=1))(torch.randn(16, 64), torch.randn(4096, 64))
