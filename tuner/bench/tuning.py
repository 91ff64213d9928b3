"""What a suite does when `tunesmith tune` runs it as a script."""

from itertools import product

from tunesmith.bench.cases import points_of
from tunesmith.bench.harness import Harness
from tunesmith.bench.suite import TUNED, Benchmark
from tunesmith.compiler.modes import compiled_apart, compiling_everything
from tunesmith.compiler.options import launches_are_free
from tunesmith.devices import default_device


def call_each_case(benchmark: Benchmark) -> None:
    """As the provider "tuned" will, so that its graphs are the ones that are captured."""
    if benchmark.inputs is None or TUNED not in benchmark.providers.values():
        return
    token = launches_are_free.set(benchmark.timing == "device")
    try:
        for point, direction in product(points_of(benchmark), benchmark.directions):
            harness = Harness(benchmark, point, direction, default_device())
            with compiling_everything():
                compiled = compiled_apart(benchmark.function, benchmark.name, TUNED)
                harness.checked(compiled)(harness.inputs(0))
    finally:
        launches_are_free.reset(token)
