"""Classify a batch of noise with a timm ResNet. Needs `timm`, and downloads the weights."""

import argparse
import json
import statistics
import time

import timm
import torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--save", help="write the logits and the time per batch to this JSON file")
args = parser.parse_args()

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.compile(timm.create_model("resnet18.a1_in1k", pretrained=True).to(device).eval())
images = torch.randn(8, 3, 224, 224, device=device)

times = []
for _ in range(10):
    started = time.perf_counter()
    with torch.inference_mode():
        logits = model(images).cpu()
    times.append(time.perf_counter() - started)
print("classes:", logits.argmax(-1).tolist())
if args.save:
    with open(args.save, "w") as file:
        json.dump({"values": logits.flatten().tolist(), "seconds": statistics.median(times)}, file)
