"""Host time of a warm launch after lookup, beside stock's warm `Autotuner.run`.

    python benchmarks/launch_overhead.py [--out FILE]

With no GPU, set TRITON_INTERPRET=1. The kernel is tuned, and then its own launch is made to do
nothing, so what is left is each autotuner's work. No device takes part in that.
"""

import argparse
import statistics
import tempfile
import time
from functools import partial

import cold
import torch
import triton
import triton.language as tl
from triton.runtime import Autotuner

import tunesmith

ROUNDS, LAUNCHES = 101, 500
COLUMNS = 64 if cold.REHEARSAL else 1 << 20


def axpy(x, y, z, scale, rows, columns, x_stride, y_stride, z_stride, BLOCK: tl.constexpr):
    row, at = tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    is_inside = at < columns
    left = tl.load(x + row * x_stride + at, is_inside)
    right = tl.load(y + row * y_stride + at, is_inside)
    tl.store(z + row * z_stride + at, scale * left + right, is_inside)


def fresh_kernel():
    """Its blocks are too small, so that widening leaves the list."""
    configs = [triton.Config({"BLOCK": block}) for block in (8, 16)]
    return triton.autotune(configs, ["rows", "columns"])(triton.jit(axpy))


def launcher(run, kernel, columns):
    tensors = [torch.randn(1, columns, device=cold.DEVICE) for _ in range(3)]
    args = *tensors, 2.0, 1, columns, columns, columns, columns
    grid = lambda meta: (triton.cdiv(columns, meta["BLOCK"]), 1)  # noqa: E731
    return partial(run, kernel, *args, grid=grid, warmup=False)


def idle(run, columns):
    """Warm, and with nothing behind it; and the block that it takes."""
    kernel = fresh_kernel()
    (call := launcher(run, kernel, columns))()
    kernel.fn.run = lambda *args, **kwargs: None
    return call, kernel.best_config.kwargs["BLOCK"]


def microseconds(call):
    started = time.thread_time()
    for _ in range(LAUNCHES):
        call()
    return 1e6 * (time.thread_time() - started) / LAUNCHES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", help="results are added to this file as they come")
    out = parser.parse_args().out
    cold.let_stock_rehearse()
    stock_run = Autotuner.run
    stock, _ = idle(stock_run, COLUMNS)

    def program():
        launcher(Autotuner.run, fresh_kernel(), COLUMNS)()

    with tempfile.TemporaryDirectory() as folder:
        for widen, cases in [(False, {"hit": COLUMNS, "miss": 3}), (True, {"widened": COLUMNS})]:
            tunesmith.tune(program, disable=True, db=f"{folder}/plans.db", widen=widen)
            tunesmith.enable(f"{folder}/plans.db")
            assert Autotuner.run is not stock_run
            for case, columns in cases.items():
                ours, block = idle(Autotuner.run, columns)
                rounds = [(microseconds(ours), microseconds(stock)) for _ in range(ROUNDS)]
                us, stock_us = map(statistics.median, zip(*rounds, strict=True))
                ratio = statistics.median(a / b for a, b in rounds)
                cold.record(out, case=case, block=block, us=us, stock_us=stock_us, ratio=ratio)
            tunesmith.disable()


if __name__ == "__main__":
    main()
