"""A script: autotuned kernels inside torch.compile, with Triton's interpreter in place of a GPU.

Dynamo takes only compiled kernels, so these are of that class and are interpreted when launched.
Each writes its block size, which shows the configuration that ran.
"""

import logging
import sys
from unittest import mock

import torch
import triton
import triton.language as tl
from torch._dynamo.device_interface import CpuInterface
from torch._inductor.runtime import triton_helpers

import tunesmith
from tests.handwritten.kernels import captured, config, interpreted, listed, over, publish
from tunesmith.capture import launches
from tunesmith.compiler import hook
from tunesmith.space.variant import Variant

DB = sys.argv[1]
torch._inductor.config.compile_threads = 1
logging.getLogger("torch._dynamo").setLevel(logging.ERROR)  # it cannot analyse a kernel here
mock.patch.object(triton_helpers, "set_driver_to_gpu").start()
mock.patch.object(CpuInterface, "raise_if_triton_unavailable", create=True).start()
no_options = mock.Mock(return_value={})  # a CPU has no Triton back end to ask
mock.patch.object(triton_helpers, "get_backend_options_for_target", no_options, create=True).start()
mock.patch.object(launches, "_obstacle", lambda *_: None).start()
mock.patch.object(launches.triton_launch.Gpu, "current", lambda: None).start()
triton.JITFunction.run = lambda self, *args, **kwargs: interpreted(self.fn).run(*args, **kwargs)


def marks(y, n, BLOCK: tl.constexpr, TWICE: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, TWICE // 2, i < n)


def wrapped():
    twice = {"TWICE": lambda given: 2 * given["BLOCK"]}
    return triton.heuristics(twice)(triton.JITFunction(marks))


from_list = listed(wrapped(), [32, 64])
from_space = tunesmith.autotune({"BLOCK": [8, 16, 32]}, key=["n"], buckets=["n"])(wrapped())


def both(x):
    first, second = torch.zeros_like(x), torch.zeros_like(x)
    from_list[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](first, x.numel())
    from_space[over(x.numel())](second, n=x.numel())
    return first, second


@torch.library.triton_op("handwritten::marks", mutates_args=())
def operator(x: torch.Tensor) -> torch.Tensor:
    y = torch.zeros_like(x)
    torch.library.wrap_triton(from_list)[over(x.numel())](y, x.numel())
    return y


def blocks(function, n=100):
    return [int(output.unique().item()) for output in function(torch.zeros(n))]


def keys(handler):
    """Of the graphs that reach it."""
    found = []
    stock = type(handler).__call__

    def spy(self, compilation):
        found.append(compilation.key)
        return stock(self, compilation)

    mock.patch.object(type(handler), "__call__", spy).start()
    return found


def forget():
    """As a new process starts: torch numbers the kernels in its graphs."""
    torch._dynamo.reset()
    torch._higher_order_ops.triton_kernel_wrap.kernel_side_table.reset_table()


compiled = torch.compile(both, fullgraph=True, dynamic=True)
results = []
workload = captured(lambda: results.extend(blocks(compiled, n) for n in (100, 70)))
assert results == [[32, 16]] * 2, results
of_list, of_space = workload.kernels[0:2]
assert [each.site.point for each in workload.kernels] == [(100,), (100,), (70,), (70,)]
assert of_space.specimen.recipe.call.kwargs["grid"]({"BLOCK": 8}) == (13,)
assert from_list._do_bench.count == 0
publish(DB, [of_list], config(64))
publish(DB, [of_space], Variant.of("config", {"BLOCK": 8}))

forget()
tunesmith.enable(DB)
looked_up = keys(hook.in_force)
assert [blocks(compiled, n) for n in (100, 300)] == [[64, 8]] * 2
assert looked_up == [workload.graphs[0].key], "the graph's own plan must still be found"
in_operator = torch.compile(lambda x: [operator(x)], fullgraph=True)
assert blocks(in_operator) == [64]

forget()
tunesmith.disable()
assert blocks(compiled) == [32, 16], "torch's caches must not serve our choice"
assert blocks(in_operator) == [32]
