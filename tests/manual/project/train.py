import argparse

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--batch", type=int, default=32)
batch = parser.parse_args().batch


def scores(a, b):
    return torch.cdist(a, b, p=1)


a, b = torch.randn(batch, 64), torch.randn(4096, 64)
torch.testing.assert_close(torch.compile(scores)(a, b), scores(a, b))
