"""Has Inductor write CUDA kernels from fake tensors, for an H100 that is not there."""

from contextlib import ExitStack, contextmanager
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import torch
import torch._inductor.scheduler
import torch.utils._triton
from torch._dynamo.device_interface import CudaInterface
from torch._inductor.graph import GraphLowering
from torch._inductor.runtime import triton_helpers
from torch._prims_common import suggest_memory_format
from torch._subclasses.fake_tensor import FakeTensorMode

from tunesmith.compiler import kernels, replay
from tunesmith.compiler.caches import bypassing_caches
from tunesmith.graph.spec import TensorSpec

H100 = SimpleNamespace(
    name="NVIDIA H100",
    gcnArchName="",
    major=9,
    minor=0,
    multi_processor_count=132,
    regs_per_multiprocessor=65536,
    max_threads_per_multi_processor=2048,
    max_threads_per_block=1024,
    warp_size=32,
    total_memory=80 << 30,
    L2_cache_size=50 << 20,
    shared_memory_per_block=49152,
    shared_memory_per_block_optin=232448,
    shared_memory_per_multiprocessor=233472,
)
# Padding times products, and folding allocates constants, on the device.
OPTIONS = {"compile_threads": 1, "shape_padding": False, "joint_graph_constant_folding": False}


class _Generated(BaseException):
    pass


def _returning(value):
    return lambda *_, **__: value


def _as_cudnn_would(x, weight, _backend):
    formats = {suggest_memory_format(x), suggest_memory_format(weight)} - {torch.contiguous_format}
    return formats.pop() if formats else torch.contiguous_format


def _on_cuda(result):
    if isinstance(result, tuple):
        return tuple(map(_on_cuda, result))
    return replace(result, device="cuda") if isinstance(result, TensorSpec) else result


def move_to_cuda(graph):
    return replace(graph, nodes=tuple(replace(n, result=_on_cuda(n.result)) for n in graph.nodes))


def compiled_for_sm_90(graph, rewrites):
    """Its wrapper code and its kernels' sources, each of which Triton has compiled."""
    texts = []
    code = generate(graph, replace(rewrites, edit_kernel=lambda text: texts.append(text) or text))
    for text in texts:
        kernels.precompile(text)
    return code, texts


@contextmanager
def pretending():
    """Inside, questions about the GPU get an H100's answers."""
    with (
        mock.patch.object(triton_helpers, "set_driver_to_gpu"),  # a template's module is loaded
        mock.patch.object(torch._C, "_conv_determine_backend_memory_format", _as_cudnn_would),
        mock.patch.object(torch.utils._triton, "triton_hash_with_backend", _returning("fake")),
        mock.patch.object(torch._inductor.scheduler, "has_triton", _returning(True)),
        mock.patch.multiple(
            torch.cuda,
            get_device_properties=_returning(H100),
            get_device_capability=_returning((9, 0)),
            current_device=_returning(0),
        ),
        mock.patch.object(CudaInterface.Worker, "get_device_properties", _returning(H100)),
        mock.patch.multiple(
            CudaInterface,
            create=True,
            get_device_properties=_returning(H100),
            get_compute_capability=_returning(90),
            is_bf16_supported=_returning(True),
            raise_if_triton_unavailable=_returning(None),
        ),
        ExitStack() as stack,
    ):
        FakeTensorMode.cache_clear()  # it remembers the layouts of convolutions
        stack.callback(FakeTensorMode.cache_clear)
        yield


def generate(graph, rewrites, options=None, sizing=None):
    """The wrapper code of an inference graph. Nothing is loaded."""

    def stop(lowering):
        raise _Generated(lowering.codegen()[0].value)

    with (
        pretending(),
        mock.patch.object(GraphLowering, "compile_to_module", stop),
        bypassing_caches(),
    ):
        try:
            replay.compile_graph(graph, {**OPTIONS, **(options or {})}, rewrites, sizing)
        except _Generated as generated:
            return generated.args[0]
    raise AssertionError("no code was generated")
