"""How soon a matmul is tuned, beside triton.autotune and Helion's search. Caches are cold.

    python benchmarks/tuning_speed.py KERNELS.py [--only rate|optimum] [--out FILE]

KERNELS.py has `rand` and FAMILIES["matmul"]: its `fn`, `configs`, and a `case` for a shape.

rate: candidates a second, start-up included. tunesmith takes the whole list; stock, a sample.
optimum: seconds until a tuner's best so far is within 2% of the optimum on all four shapes. Each
    that ever led, and the best of an exhaustive search, are timed again together to judge that.
    Helion takes the shapes in turn, and is charged for each only until it got there.
"""

import argparse
import csv
import importlib.util
import math
import random
import re
import tempfile
import time
from collections import defaultdict
from datetime import UTC
from functools import partial
from pathlib import Path

import cold

SHAPES = [(4096, 4096, 4096), (8192, 3072, 768), (320, 14336, 4096), (16, 4096, 4096)]
SAMPLE = 48  # for stock, which needs half a minute for them
if cold.REHEARSAL:
    SHAPES, SAMPLE = [(32, 16, 32), (16, 16, 32)], 2
WITHIN = 1.02
FINALISTS = 8  # of the exhaustive search, for each shape
KEY = ["M", "N", "K"]


class Matmul:
    def __init__(self, path):
        import torch

        spec = importlib.util.spec_from_file_location("kernels", path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        family = module.FAMILIES["matmul"]
        self.kernel, self.case, self.configs = family["fn"], family["case"], family["configs"]
        if cold.REHEARSAL:
            module.rand = lambda *size: torch.randn(size, dtype=torch.float16)
            lowest = {axis: values[0] for axis, values in self.axes.items()}
            self.configs = [
                lowest | {"BLOCK_M": m, "BLOCK_N": n} for m in (16, 32) for n in (16, 32)
            ]
        self.points = frozenset(tuple(config.values()) for config in self.configs)

    @property
    def axes(self):
        return {axis: sorted({each[axis] for each in self.configs}) for axis in self.configs[0]}

    def listed(self, configs):
        import triton

        def config(num_warps, num_stages, **own):
            return triton.Config(own, num_warps=num_warps, num_stages=num_stages)

        return triton.autotune([config(**each) for each in configs], KEY)(self.kernel)

    def launch(self, kernel, shapes):
        for shape in shapes:
            args, _, _, grid = self.case(*shape)
            kernel[grid](*args)
        cold.synchronize()


def stock_sample(matmul, given):
    cold.let_stock_rehearse()
    started = time.monotonic()
    matmul.launch(matmul.listed(random.Random(0).sample(matmul.configs, SAMPLE)), SHAPES[:1])
    cold.answer(seconds=time.monotonic() - started)


def list_on_one(matmul, given):
    matmul.launch(matmul.listed(matmul.configs), SHAPES[:1])
    cold.answer(listed=len(matmul.configs))


def list_on_all(matmul, given):
    matmul.launch(matmul.listed(matmul.configs), SHAPES)


def space_on_all(matmul, given):
    import tunesmith

    axes, points = matmul.axes, matmul.points
    decorate = tunesmith.autotune(
        axes, constraints=lambda point: tuple(point[axis] for axis in axes) in points, key=KEY
    )
    matmul.launch(decorate(matmul.kernel), SHAPES)


def helion_on_all(matmul, given):
    """Its default search, through its interface for kernels that are not its own."""
    from torch._inductor.runtime import triton_compat

    # Helion imports it, and torch 2.11 has none.
    vars(triton_compat).setdefault("IntelGPUError", type("IntelGPUError", (Exception,), {}))
    import torch
    from helion.autotuner import EnumFragment, IntegerFragment, PowerOfTwoFragment, autotune

    if cold.REHEARSAL:  # its own timers need a GPU
        from helion._compiler.triton.backend import TritonBackend
        from helion.autotuner import benchmarking

        TritonBackend.get_do_bench = lambda _: benchmarking.do_bench_generic
        TritonBackend.get_interleaved_bench = lambda _: benchmarking.interleaved_bench_generic

    def fragment(values):
        low, high, middle = values[0], values[-1], values[(len(values) - 1) // 2]
        if values == [*range(low, high + 1)]:
            return IntegerFragment(low, high, middle)
        if values == [low << power for power in range(len(values))]:
            return PowerOfTwoFragment(low, high, middle)
        return EnumFragment(tuple(values))

    def compiled(grid, config):
        def product(*args):
            matmul.kernel[grid](*args, **{axis: config[axis] for axis in axes})
            return args[2]

        return product

    axes, ready, traces = matmul.axes, time.time(), []
    for place, shape in enumerate(SHAPES):
        args, _, _, grid = matmul.case(*shape)
        log = given.folder / f"helion-{place}"
        autotune(
            {axis: fragment(values) for axis, values in axes.items()},
            partial(compiled, grid),
            args,
            device=torch.device(cold.DEVICE),
            algorithm="LFBOTreeSearch",
            autotune_config_filter=lambda c: (
                c if tuple(c[a] for a in axes) in matmul.points else None
            ),
            autotune_budget_seconds=given.helion_seconds,
            autotune_benchmark_subprocess=False,
            autotune_ignore_errors=True,
            autotune_random_seed=place,
            autotune_log=str(log),
        )
        with log.with_suffix(".csv").open() as file:
            rows = [row for row in csv.DictReader(file) if row["status"] == "ok"]
        traces.append([(float(r["timestamp_s"]), float(r["perf_ms"]), _in(r)) for r in rows])
    cold.answer(ready=ready, traces=traces)


def _in(row):
    return {axis: int(value) for axis, value in re.findall(r"(\w+)=(\d+)", row["config"])}


STEPS = {
    f.__name__: f for f in (stock_sample, list_on_one, list_on_all, space_on_all, helion_on_all)
}


def step(given, runner, function, cache=None):
    options = ["--folder", given.folder, "--helion-seconds", given.helion_seconds]
    return cold.run(
        *runner, __file__, given.kernels, "--step", function.__name__, *options, cache=cache
    )


def tuned(given, function, cache=None):
    """The run, and for each shape its screens: when each was stored, its time, and what it was."""
    import sqlalchemy as sa

    from tunesmith.storage.database import Database
    from tunesmith.storage.schema import tasks, trials

    database = given.folder / f"{function.__name__}.db"
    done = step(given, cold.tunesmith("tune", database), function, cache)
    query = sa.select(trials, tasks.c.sizes, tasks.c.definition).join(tasks).order_by(trials.c.id)
    traces = defaultdict(list)
    with Database(database).read() as connection:
        for trial in connection.execute(query.where(trials.c.stage == "screen")):
            when = trial.created.replace(tzinfo=UTC).timestamp() - done.started
            cost = trial.seconds / trial.stock_seconds if trial.status == "ok" else math.inf
            config = trial.variant["params"] or trial.definition["baseline"]["params"]
            traces[tuple(trial.sizes[name] for name in KEY)].append((when, cost, config))
    return done, [traces[shape] for shape in SHAPES]


def rate(given):
    stock = step(given, cold.PYTHON, stock_sample)
    ours, traces = tuned(given, list_on_one, given.folder / "cache")
    candidates = len({_name(config) for *_, config in traces[0]})
    ours_rate, stock_rate = candidates / ours.seconds, SAMPLE / stock.seconds
    cold.record(
        given.out,
        benchmark="rate",
        listed=ours.answer["listed"],
        candidates=candidates,
        seconds=ours.seconds,
        per_second=ours_rate,
        stock_per_second=stock_rate,
        ratio=ours_rate / stock_rate,
        # A sample spreads its start-up over fewer candidates than the whole list would.
        ratio_without_stocks_start_up=ours_rate * stock.answer["seconds"] / SAMPLE,
    )


def optimum(given):
    ours, our_traces = tuned(given, space_on_all)
    cold.record(given.out, benchmark="search", seconds=ours.seconds, trials=[*map(len, our_traces)])
    helion = step(given, cold.PYTHON, helion_on_all)
    cold.record(given.out, benchmark="helion's search", seconds=helion.seconds)
    _, exhaustive = tuned(given, list_on_all, given.folder / "cache")
    matmul, our_times, helion_times = Matmul(given.kernels), [], []
    helion_got_there = True
    for shape, everything, *traces in zip(
        SHAPES, exhaustive, our_traces, helion.answer["traces"], strict=True
    ):
        our, their = judged(matmul, shape, everything, traces)
        cold.record(given.out, benchmark="shape", shape=shape, ours=our, helion=their)
        our_times.append(our["reached"])
        helion_times.append(their["reached"] or their["ended"])
        helion_got_there &= bool(their["reached"])
    seconds = max(our_times) if all(our_times) else None
    helion_seconds = helion.answer["ready"] - helion.started + sum(helion_times)
    cold.record(
        given.out,
        benchmark="optimum",
        seconds=seconds,
        helion_seconds=helion_seconds,
        ratio=seconds and helion_seconds / seconds,
        helion_got_there=helion_got_there,  # if not, the ratio is a lower bound
    )


def judged(matmul, shape, everything, traces):
    """For each trace: when its leader first was within 2%, and how far off its last one is."""
    leaders = [list(_leaders(trace)) for trace in traces]
    fastest = sorted((t for t in everything if t[1] < math.inf), key=lambda t: t[1])[:FINALISTS]
    configs = {_name(config): config for trace in (fastest, *leaders) for *_, config in trace}
    args, _, _, grid = matmul.case(*shape)
    calls = [partial(matmul.kernel[grid], *args, **config) for config in configs.values()]
    times = dict(zip(configs, cold.interleaved(calls), strict=True))
    best = min(times.values())
    return [
        {
            "reached": next((t for t, _, c in led if times[_name(c)] <= WITHIN * best), None),
            "ended": trace[-1][0],
            "regret": times[_name(led[-1][2])] / best - 1,
        }
        for trace, led in zip(traces, leaders, strict=True)
    ]


def _leaders(trace):
    best = math.inf
    for trial in trace:
        if trial[1] < best:
            best = trial[1]
            yield trial


def _name(config):
    return str(sorted(config.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", type=Path)
    parser.add_argument("--only", choices=["rate", "optimum"])
    parser.add_argument("--out", help="results are added to this file as they come")
    parser.add_argument("--helion-seconds", type=int, default=75, help="for each shape")
    parser.add_argument("--step", choices=STEPS, help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.step:
        STEPS[given.step](Matmul(given.kernels), given)
        return
    with tempfile.TemporaryDirectory() as folder:
        given.folder = Path(folder)
        for part in (rate, optimum):
            if given.only in (None, part.__name__):
                part(given)


if __name__ == "__main__":
    main()
