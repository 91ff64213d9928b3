from unittest import mock

import pytest
import torch

from tunesmith.compiler import hook, triton_cache
from tunesmith.compiler.modes import compiled_apart, compiling_everything, noting_triton_kernels

triton = pytest.importorskip("triton")


def test_owners_share_no_code_however_many_there_are_even_after_a_graph_break():
    def broken(x):
        torch._dynamo.graph_break()
        return x + 1

    compiles = []

    def handler(compilation):
        compiles.append(compilation.key)
        return compilation.module

    previous = hook.set_handler("capture", handler)
    try:
        with compiling_everything():
            for owner in range(10):
                compiled_apart(broken, "broken", str(owner))(torch.ones(2))
    finally:
        hook.set_handler("capture", previous)
    assert (len(compiles), len(set(compiles))) == (10, 1)


def test_a_kernel_that_a_function_compiles_can_be_shipped(monkeypatch, tmp_path):
    @triton.jit
    def clear(place):
        triton.language.store(place, 0.0)

    def compile_on(node):
        monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / node))
        if node == "device":
            triton_cache.install(artifact)
        source = triton.compiler.ASTSource(clear, {"place": "*fp32"})
        triton.compile(source, triton.backends.compiler.GPUTarget("cuda", 90, 32))

    with noting_triton_kernels() as kernels:
        compile_on("builder")
    artifact = triton_cache.to_build(kernels).artifact
    backend = triton.backends.nvidia.compiler.CUDABackend
    with mock.patch.object(backend, "make_ttir", side_effect=AssertionError):
        compile_on("device")
