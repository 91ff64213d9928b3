"""Complete (head, relation, ?) queries against a knowledge graph with a TransE model.

Plain PyTorch: nothing here knows of tunesmith. It was chosen because it gains: its time goes to
`cdist` and `topk`, which torch.compile leaves to ATen. The weights are random.
"""

import argparse
import json
import statistics
import time
from pathlib import Path

import torch
from torch import nn


class TransE(nn.Module):
    """A true fact's tail lies near its head plus its relation, by L1 distance."""

    def __init__(self, entities, relations, width):
        super().__init__()
        self.entities = nn.Embedding(entities, width)
        self.relations = nn.Embedding(relations, width)

    def forward(self, heads, relations):
        expected_tails = self.entities(heads) + self.relations(relations)
        distances = torch.cdist(expected_tails, self.entities.weight, p=1)
        return distances.topk(10, largest=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entities", type=int, default=15_000)
    parser.add_argument("--batches", type=int, default=50)
    parser.add_argument("--save", help="write the last answers and their time to this JSON file")
    args = parser.parse_args()

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = torch.compile(TransE(args.entities, relations=237, width=64).to(device))
    times = []
    for _ in range(args.batches):
        heads = torch.randint(args.entities, (128,), device=device)
        relations = torch.randint(237, (128,), device=device)
        started = time.perf_counter()
        with torch.no_grad():
            distances, tails = (answer.cpu() for answer in model(heads, relations))
        times.append(time.perf_counter() - started)
    seconds = statistics.median(times)
    print(f"128 queries over {args.entities} entities on {device}: {seconds * 1e3:.2f} ms a batch")
    if args.save:
        values = [*distances.flatten().tolist(), *tails.flatten().tolist()]
        Path(args.save).write_text(json.dumps({"values": values, "seconds": seconds}))


if __name__ == "__main__":
    main()
