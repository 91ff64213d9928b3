"""`tunesmith bench` against a loop over Triton's `do_bench`, on a suite of 100 cases.

    python benchmarks/against_do_bench.py [--out FILE]

This file is also the suite. Each side is a whole process, with cold compile caches. The targets
are for an H100 with 16 cores: times over 20 us agree within 3%, and bench ends 3 times sooner.
With TRITON_INTERPRET=1 it rehearses on two cases, where the figures mean nothing.
"""

import argparse
import itertools
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import cold
import torch
import triton
import triton.language as tl

import tunesmith
from tunesmith.storage.benchmarks import latest_measurements
from tunesmith.storage.database import Database

LEAST_SECONDS, MOST_DIFFERENCE, LEAST_LEAD = 20e-6, 0.03, 3.0
GRID = {
    "rows": [512, 1024, 4096, 8192, 16384],
    "width": [768, 1024, 2048, 4096, 8192],
    "dtype": [torch.float32, torch.bfloat16],
}
if cold.REHEARSAL:
    GRID = {"rows": [2], "width": [24], "dtype": [torch.float32]}


@triton.jit
def row_kernel(source, result, width, BLOCK: tl.constexpr, SOFTMAX: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    places, inside = tl.program_id(0) * width + columns, columns < width
    x = tl.load(source + places, inside, other=0).to(tl.float32)
    if SOFTMAX:
        x = tl.where(inside, x, -float("inf"))
        x = tl.exp(x - tl.max(x, 0))
        x /= tl.sum(x, 0)
    else:
        x *= tl.rsqrt(tl.sum(x * x, 0) / width + 1e-6)
    tl.store(result + places, x, inside)


def launch(x, softmax):
    result, (rows, width) = torch.empty_like(x), x.shape
    row_kernel[(rows,)](x, result, width, triton.next_power_of_2(width), softmax, num_warps=8)
    return result


def softmax(x):
    return x.softmax(-1)


def rms_norm(x):
    return (x.float() * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def inputs(rows, width, dtype):
    return torch.randn(rows, width, dtype=dtype, device=cold.DEVICE)


KERNELS = {softmax: partial(launch, softmax=True), rms_norm: partial(launch, softmax=False)}


def declare():
    for function, kernel in KERNELS.items():
        providers = {"eager": "eager", "default": "default", "triton": kernel}
        tunesmith.benchmark(function, inputs, grid=GRID, providers=providers)


def stock():
    """As one would write it by hand, with no check."""
    from triton.testing import do_bench

    milliseconds = cold.milliseconds if cold.REHEARSAL else partial(do_bench, return_mode="median")
    seconds = {}
    for function, (rows, width, dtype) in itertools.product(
        KERNELS, itertools.product(*GRID.values())
    ):
        torch.compiler.reset()
        x, compiled = inputs(rows, width, dtype), torch.compile(function, dynamic=False)
        case = f"{function.__name__} {rows=} {width=} dtype={str(dtype).removeprefix('torch.')}"
        for name, call in {
            "eager": function,
            "default": compiled,
            "triton": KERNELS[function],
        }.items():
            call(x)
            seconds[f"{case} {name}"] = milliseconds(partial(call, x)) / 1e3
    cold.answer(**seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", metavar="FILE", help="JSON lines")
    parser.add_argument("--stock", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not (cold.REHEARSAL or torch.cuda.is_available()):
        parser.error("it needs a GPU, or TRITON_INTERPRET=1 to rehearse")
    if args.stock:
        return stock()
    theirs = cold.run(*cold.PYTHON, __file__, "--stock")
    with tempfile.TemporaryDirectory() as folder:
        database = Path(folder, "bench.db")
        ours = cold.run(*cold.tunesmith("bench", database, "--device", cold.DEVICE), __file__)
        rows = latest_measurements(Database(database))
    seconds = {f"{row['case_name']} {row['provider']}": row["seconds"] for row in rows}
    untimed = [cell for cell in theirs.answer if not seconds.get(cell)]
    differences = {
        cell: seconds[cell] / expected - 1
        for cell, expected in theirs.answer.items()
        if expected > LEAST_SECONDS and cell not in untimed
    }
    apart = {cell: each for cell, each in differences.items() if abs(each) > MOST_DIFFERENCE}
    lead = theirs.seconds / ours.seconds
    cold.record(
        args.out,
        cells=len(theirs.answer),
        untimed=untimed,
        compared=len(differences),
        median_difference=statistics.median(differences.values()) if differences else None,
        apart=apart,
        do_bench_seconds=theirs.seconds,
        bench_seconds=ours.seconds,
        lead=lead,
    )
    is_met = cold.REHEARSAL or (not apart and lead >= LEAST_LEAD)
    return 0 if is_met and not untimed else 1


sys.exit(main()) if __name__ == "__main__" else declare()
