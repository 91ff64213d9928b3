"""Does the legality filter agree with Triton's compiler? Needs no GPU.

    python -m benchmarks.legality --samples 60 --seed 0

Each sample is a product and a point of its template's unfiltered space, compiled for sm_90.
"""

import argparse
import multiprocessing
import os
import random
import resource
import signal
import sys
from collections import Counter
from dataclasses import asdict, replace
from unittest import mock

import torch

from tests.compiler.fake_h100 import generate, move_to_cuda
from tunesmith.compiler import kernels, template_calls
from tunesmith.compiler.legality import H100, DotLoop, Tile, objection
from tunesmith.compiler.rewrites import Choice, Rewrites
from tunesmith.graph.ir import INPUT, Graph, Node, Ref
from tunesmith.graph.site import Site
from tunesmith.graph.spec import TensorSpec

BLOCKS = (8, 16, 32, 64, 128, 256, 512)
SPACE = (BLOCKS, BLOCKS, BLOCKS, range(1, 7), (1, 2, 4, 8, 16))  # in the order of Tile's fields
# Type, TF32, M, N, K, and the innermost axis of each operand.
PRODUCTS = (
    (torch.bfloat16, False, 1024, 1024, 2048, "kk"),
    (torch.bfloat16, False, 512, 768, 256, "kn"),
    (torch.float16, False, 1000, 520, 1032, "mn"),
    (torch.float16, False, 512, 515, 1001, "kn"),
    (torch.float32, True, 1024, 512, 1024, "kk"),
    (torch.float32, False, 512, 512, 1024, "kn"),
)
OUTCOMES = WORKS, FAILS, TOO_LARGE, CUT_OFF = "works", "fails", "exceeds memory", "cut off"


def sample(chance):
    product = dtype, tf32, m, n, k, inner = chance.choice(PRODUCTS)
    is_aligned = all({"m": m, "n": n, "k": k}[axis] * dtype.itemsize % 16 == 0 for axis in inner)
    loop = DotLoop(dtype, k, is_aligned, tf32 or dtype.itemsize == 2)
    if is_aligned and chance.random() < 1 / 3:
        loop = replace(loop, descriptor_axes=inner)
    return product, loop, Tile(*map(chance.choice, SPACE))


def source_of(product, loop, tile):
    dtype, tf32, m, n, k, inner = product
    a = torch.empty(m, k, dtype=dtype) if inner[0] == "k" else torch.empty(k, m, dtype=dtype).T
    b = torch.empty(k, n, dtype=dtype) if inner[1] == "n" else torch.empty(n, k, dtype=dtype).T
    graph = move_to_cuda(graph_of(a, b))
    settings = {f"block_{k}" if len(k) == 1 else k: v for k, v in asdict(tile).items()}
    settings |= {"group_m": 8, "fused": True, "loads": "tma" if loop.descriptor_axes else "plain"}
    choice = Choice(lambda a, b: template_calls.triton_product(a, b, None, settings))
    site = Site.of_node(graph, graph.outputs[0]).key
    texts = []
    rewrites = Rewrites("", {site: choice}, edit_kernel=lambda text: texts.append(text) or text)
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high" if tf32 else "highest")
    try:
        generate(graph, rewrites)
    finally:
        torch.set_float32_matmul_precision(before)
    return texts[0]


def graph_of(a, b):
    result = torch.empty(len(a), b.shape[1], dtype=a.dtype)
    inputs = (Node(INPUT, TensorSpec.of(operand)) for operand in (a, b))
    product = Node("aten.mm.default", TensorSpec.of(result), [Ref(0), Ref(1)])
    return Graph((*inputs, product), (2,))


def _compile(source, seconds, answer):
    """Stops as soon as Triton has laid out too much shared memory, to spare the slowest stages."""
    from triton._C.libtriton import llvm

    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    for stream in (1, 2):  # a failure prints the whole kernel
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    os.environ["TRITON_ALWAYS_COMPILE"] = "1"
    translate, used = llvm.to_module, [0]

    def to_module(module, context):
        used[0] = module.get_int_attr("ttg.shared")
        if used[0] > H100.shared_memory:
            answer.send((TOO_LARGE, used[0]))
            os._exit(0)
        return translate(module, context)

    try:
        with mock.patch.object(llvm, "to_module", to_module):
            kernels.precompile(source)
    except Exception as error:
        is_killed = f"error code {-signal.SIGKILL}" in str(error)  # ptxas inherits the limit
        answer.send((CUT_OFF if is_killed else FAILS, used[0]))
    else:
        answer.send((WORKS, used[0]))


def outcome_of(source, seconds):
    """What becomes of it, and its shared memory in bytes."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=_compile, args=(source, seconds, theirs))
    child.start()
    child.join()
    if ours.poll():
        return ours.recv()
    return CUT_OFF if -child.exitcode in (signal.SIGKILL, signal.SIGXCPU) else FAILS, 0


def confusion(samples, seed, seconds, log=None):
    """Counts by whether the filter rejected a sample, and by what Triton made of it."""
    chance, counts = random.Random(seed), Counter()
    for _ in range(samples):
        product, loop, tile = sample(chance)
        why = objection(tile, loop, H100)
        outcome, used = outcome_of(source_of(product, loop, tile), seconds)
        counts[why is not None, outcome] += 1
        if log:
            print(*product, loop.descriptor_axes or "plain", tile, outcome, used, why, file=log)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=int, default=20, help="of CPU time for each compile")
    given = parser.parse_args()
    counts = confusion(given.samples, given.seed, given.seconds, sys.stderr)
    print(f"torch {torch.__version__}\n\n| filter |", " | ".join(OUTCOMES), "|")
    print("|---" * (len(OUTCOMES) + 1) + "|")
    for name, rejected in (("accepts", False), ("rejects", True)):
        print("|", name, "|", " | ".join(str(counts[rejected, each]) for each in OUTCOMES), "|")
    caught, missed = (counts[each, FAILS] + counts[each, TOO_LARGE] for each in (True, False))
    print(f"\nCaught {caught} of {caught + missed}; wrongly rejected {counts[True, WORKS]}.")


if __name__ == "__main__":
    main()
