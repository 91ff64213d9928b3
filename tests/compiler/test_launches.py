"""A simulation: built kernels go through Inductor's launcher, to a driver that only listens."""

import math
from contextlib import ExitStack
from dataclasses import replace
from unittest import mock

import pytest
import torch
from torch._dynamo.device_interface import CudaInterface
from torch._inductor import config

from tests.compiler.fake_h100 import pretending
from tests.compiler.test_cuda_kernels import kernels_of, on_cuda
from tunesmith.codegen.problem import KernelCall, KernelCandidate
from tunesmith.graph.spec import TensorSpec
from tunesmith.space.variant import LAUNCH, Variant

STREAM = 7


@pytest.fixture
def driver(monkeypatch):
    monkeypatch.delattr(torch._C, "_FastCudaLauncher", raising=False)  # it calls CUDA itself
    device = {name: mock.Mock(return_value=0) for name in ("current_device", "exchange_device")}
    with ExitStack() as stack:
        stack.enter_context(config.patch(compile_threads=1))
        stack.enter_context(
            mock.patch.multiple(
                CudaInterface,
                **device,
                maybe_exchange_device=mock.Mock(),
                synchronize=mock.Mock(),
                get_raw_stream=mock.Mock(return_value=STREAM),
            )
        )
        stock = torch._C._StaticCudaLauncher
        listener = stack.enter_context(mock.patch.object(torch._C, "_StaticCudaLauncher"))
        handles = (1, 1) if hasattr(stock, "_unload_kernel") else (1,)  # newer ones keep a module
        listener._load_kernel.return_value = (*handles, 32, 0)  # then registers and spills
        yield listener


def launched(driver, function, size, numbers, **launch):
    captured = on_cuda(function, torch.randn(size))
    (source,) = kernels_of(captured)
    pointers = [TensorSpec.of(torch.ones(4)) for name in source.parameters if "_ptr" in name]
    call = KernelCall(source, [*pointers, *numbers], replace(captured.target, device="cuda"))
    candidate = KernelCandidate(call, Variant.of(LAUNCH, launch))
    inputs = [torch.ones(4) for _ in pointers]
    with pretending():
        programs = candidate.load(candidate.build().artifact)
        programs.timed(inputs)
    (_, *grid, warps, _, _, arguments, stream) = driver._launch_kernel.call_args.args
    assert (warps, stream) == (launch["num_warps"], STREAM)
    assert all(given is tensor for given, tensor in zip(arguments, inputs, strict=False))
    return grid, programs, dict(zip(call.tensors, inputs, strict=True))


def test_a_pinned_launch_reaches_the_driver_with_its_own_grid(driver):
    launch = {"XBLOCK": 32, "YBLOCK": 64, "num_warps": 2}
    grid, programs, _ = launched(driver, lambda x: x + x.T, (500, 500), [500, 500], **launch)
    assert grid == [math.ceil(500 / 32), math.ceil(500 / 64), 1]
    assert programs.restore is None


def test_a_split_scan_is_timed_on_a_zeroed_workspace(driver):
    length, launch = 1 << 20, {"R0_BLOCK": 1024, "num_warps": 4}
    grid, programs, inputs = launched(driver, lambda x: x.cumsum(0), length, [1, length], **launch)
    assert grid == [length // 1024, 1, 1]
    programs.restore(list(inputs.values()))
    assert [name for name, tensor in inputs.items() if not tensor.any()] == ["ws_ptr"]
