"""Published libraries that use triton.autotune, unmodified, beside stock. Caches are cold.

    python benchmarks/libraries.py [fla-core] [liger-kernel] [cut-cross-entropy] [--out FILE]

For a forward and backward step of each, with and without --widen: how soon it is tuned, how soon
a new process ends its first step, and each kernel's time, interleaved with stock's choice.
The exit code is 1 if a result differs from stock's, or a step fails.
Written for fla-core 0.6.2, liger-kernel 0.8.7 and cut-cross-entropy 25.1.1.
Only fla-core can rehearse under Triton's interpreter.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import cold
import torch
from triton.runtime import Autotuner

TOLERANCE = 0.02  # of a result's norm: a few roundings to bfloat16
DTYPE = torch.float32 if cold.REHEARSAL else torch.bfloat16


def leaf(*size, scale=1.0):
    return (scale * torch.randn(size, device=cold.DEVICE, dtype=DTYPE)).requires_grad_()


def fla_core():
    from fla.modules.norm.l2norm import l2norm
    from fla.ops.delta_rule import chunk_delta_rule
    from fla.ops.gla import chunk_gla
    from torch.nn.functional import logsigmoid

    if cold.REHEARSAL:
        return [(l2norm, [leaf(8, 32)])]

    def gated(q, k, v, gate):
        return chunk_gla(q, k, v, logsigmoid(gate) / 16)[0]

    def delta(q, k, v, beta):
        return chunk_delta_rule(q, l2norm(k), v, beta.sigmoid())[0]

    q, k, v, gate = (leaf(4, 4096, 16, 128) for _ in range(4))
    return [(gated, [q, k, v, gate]), (delta, [q, k, v, leaf(4, 4096, 16)])]


def liger_kernel():
    from liger_kernel.ops.dyt import LigerDyTFunction
    from liger_kernel.ops.mlp import LigerMLPFunction

    x = leaf(4, 2048, 2048)
    weights = [leaf(*size, scale=0.02) for size in [(5632, 2048), (5632, 2048), (2048, 5632)]]
    return [
        (LigerDyTFunction.apply, [x, leaf(1), leaf(2048), leaf(2048)]),
        (LigerMLPFunction.apply, [x, *weights]),
    ]


def cut_cross_entropy():
    os.environ["CCE_AUTOTUNE"] = "1"  # its own switch for triton.autotune
    os.environ["TORCHDYNAMO_DISABLE"] = "1"  # or both sides would wait to compile its one sort
    from cut_cross_entropy import linear_cross_entropy

    targets = torch.randint(32000, (8192,), device=cold.DEVICE)
    loss = partial(linear_cross_entropy, targets=targets)
    return [(loss, [leaf(8192, 2048), leaf(32000, 2048, scale=0.05)])]


LIBRARIES = {f.__name__.replace("_", "-"): f for f in (fla_core, liger_kernel, cut_cross_entropy)}


def train(cases):
    torch.manual_seed(1)
    results = []
    for function, inputs in cases:
        output = function(*inputs)
        results += [output.detach(), *torch.autograd.grad(output, inputs, torch.randn_like(output))]
    cold.synchronize()
    return results


def launches_of(cases):
    """The autotuned launches of one more step, each with the configuration that it took."""
    launches, run = [], Autotuner.run

    def noted(self, *args, **kwargs):
        result = run(self, *args, **kwargs)
        launches.append((self, self.best_config, args, kwargs))
        return result

    Autotuner.run = noted
    train(cases)
    Autotuner.run = run
    return launches


def take_step(library, role, folder):
    cold.let_stock_rehearse()
    torch.manual_seed(0)
    cases = LIBRARIES[library]()
    cold.synchronize()
    started = time.time()
    results = train(cases)
    times = {"ended": time.time(), "first_call": time.time() - started}
    if role == "stock":
        torch.save(results, folder / "results.pt")
        chosen = [[*map(str, k.configs)].index(str(c)) for k, c, *_ in launches_of(cases)]
        (folder / "chosen.json").write_text(json.dumps(chosen))
        cold.answer(**times)
    elif role == "tuned":
        pairs = zip(results, torch.load(folder / "results.pt"), strict=True)
        errors = [(ours.double() - stock).norm() / stock.double().norm() for ours, stock in pairs]
        chosen = json.loads((folder / "chosen.json").read_text())
        kernels = [beside_stock(*each) for each in zip(launches_of(cases), chosen, strict=True)]
        cold.answer(**times, error=float(torch.stack(errors).max()), kernels=kernels)


def beside_stock(launched, place):
    from tunesmith.compiler.triton_launch import launch

    kernel, ours, args, kwargs = launched
    configs = {str(each): each for each in (ours, kernel.configs[place])}
    times = cold.interleaved(
        [partial(launch, kernel.fn, c, args, kwargs) for c in configs.values()]
    )
    return {
        "name": kernel.base_fn.__name__,
        "us": times[0],
        "stock_us": times[-1],
        "stock_benchmarked": hasattr(kernel, "bench_time"),  # so lookup missed
    }


def compare(library, folder, given):
    def step(runner, role):
        return cold.run(*runner, __file__, library, "--role", role, "--folder", folder)

    stock = step(cold.PYTHON, "stock")
    stock_seconds, is_same = stock.answer["ended"] - stock.started, True
    for options in [[]] if given.no_widen else [[], ["--widen"]]:
        database = folder / f"plans{len(options)}.db"
        tuning = step(cold.tunesmith("tune", database, "--capture", "all", *options), "captured")
        tuned = step(cold.tunesmith("run", database), "tuned").answer
        gains = [each["stock_us"] / each["us"] for each in tuned["kernels"]]
        is_same &= tuned["error"] <= TOLERANCE
        cold.record(
            given.out,
            library=library,
            widen=bool(options),
            same_results=tuned["error"] <= TOLERANCE,
            error=tuned["error"],
            tuning_seconds=tuning.seconds,
            stock_seconds=stock_seconds,
            tuning_ratio=stock_seconds / tuning.seconds,
            first_call_seconds=tuned["first_call"],
            first_call_ratio=stock.answer["first_call"] / tuned["first_call"],
            least_kernel_gain=min(gains),
            mean_kernel_gain=statistics.geometric_mean(gains),
            kernels=tuned["kernels"],
        )
    return is_same


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("libraries", nargs="*", default=list(LIBRARIES))
    parser.add_argument("--no-widen", action="store_true")
    parser.add_argument("--out", help="results are added to this file as they come")
    parser.add_argument("--role", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if unknown := set(given.libraries) - set(LIBRARIES):
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(LIBRARIES)}")
    if given.role:
        take_step(given.libraries[0], given.role, given.folder)
        return
    verdicts = []
    for library in given.libraries:
        with tempfile.TemporaryDirectory() as folder:
            try:
                verdicts.append(compare(library, Path(folder), given))
            except subprocess.CalledProcessError as error:
                cold.record(given.out, library=library, failed=str(error))
                verdicts.append(False)
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
