"""A training script for torchrun, with one model under DDP and one under FSDP."""

import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import torch
from torch import distributed, nn
from torch._inductor.utils import run_and_get_code
from torch.distributed.fsdp import fully_shard

from tunesmith.storage import location


class Tiles(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.table, self.head = nn.Embedding(10, 16), nn.Linear(16, outputs, bias=False)

    def forward(self, ids):
        tiles = self.table(ids).view(-1, 4, 4)
        return self.head((tiles @ tiles).flatten(1))


def models():
    torch.manual_seed(0)
    # Its head fills a bucket, so its graph is cut in two.
    replicated = nn.parallel.DistributedDataParallel(Tiles(1 << 14), bucket_cap_mb=1)
    mesh = distributed.init_device_mesh("cpu", (distributed.get_world_size(),))
    return replicated, fully_shard(Tiles(4), mesh=mesh)


def step(model):
    model.zero_grad()
    loss = model(torch.arange(8) + distributed.get_rank()).square().mean()
    loss.backward()
    gradients = [weight.grad for weight in model.parameters()]
    return loss.detach(), *(getattr(each, "full_tensor", each.clone)() for each in gradients)


def train_for_ever(folder):
    (folder / f"rank-{os.getpid()}").touch()
    compiled = [*map(torch.compile, models())]
    try:
        while True:
            for model in compiled:
                step(model)
    finally:
        (folder / "half-trained").touch()


def supersede_every_plan():
    columns = "created, graph_key, target_key, run_id, label"
    with closing(sqlite3.connect(location.resolve(None).database, timeout=60)) as stored, stored:
        stored.execute(
            f"insert into plans ({columns}, choices) select {columns}, '{{}}' from plans"
        )


def compare():
    for model, eager in zip(models(), models(), strict=True):
        results, codes = run_and_get_code(step, torch.compile(model))
        torch.testing.assert_close(results, step(eager))
        calls = "".join(codes).count("extern_kernels.bmm(")
        sys.stdout.write(f"rank {distributed.get_rank()} calls bmm {calls} times\n")
        if distributed.get_rank() == 1:
            supersede_every_plan()  # which this job must not see
        distributed.barrier()


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    train_for_ever(Path(sys.argv[1])) if sys.argv[1:] else compare()
    distributed.destroy_process_group()
