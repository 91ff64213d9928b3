"""Fine-tune distilgpt2 for a few steps. Needs `transformers`, and downloads the weights."""

import argparse
import json
import statistics
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"
TEXT = (
    "A compiler turns a program into another that does the same work sooner. "
    "It chooses among many ways to do each step, and a guess is often wrong. "
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=6)
parser.add_argument("--save", help="write the losses and the time per step to this JSON file")
args = parser.parse_args()

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
tokens = AutoTokenizer.from_pretrained(MODEL)(TEXT * 30, return_tensors="pt").input_ids[0]
model = AutoModelForCausalLM.from_pretrained(MODEL, use_cache=False).to(device).train()
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)
compiled = torch.compile(model)

losses, times = [], []
for step in range(args.steps):
    batch = tokens.roll(-37 * step)[:128].view(2, 64).to(device)
    started = time.perf_counter()
    loss = compiled(input_ids=batch, labels=batch).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    losses.append(loss.item())
    times.append(time.perf_counter() - started)
    print(f"step {step}: loss {losses[-1]:.5f}")
if args.save:
    with open(args.save, "w") as file:
        json.dump({"values": losses, "seconds": statistics.median(times)}, file)
