"""Handwritten Triton kernels against this Triton and torch: identity, sm_90, and torch.compile."""

import importlib.util
import itertools
import pickle
import sys
from dataclasses import replace
from unittest import mock

import pytest
import torch
import triton

from tests.support import ROOT, SIMULATED_TRITON, python, succeeded, write_script
from tunesmith.capture.launches import Launch, captured_launch
from tunesmith.compiler import triton_launch
from tunesmith.handwritten.candidate import ConfigCandidate
from tunesmith.handwritten.kernel import Kernel

H100 = triton_launch.Gpu("cuda", 90, 32, 232448)
HELPERS = """
import triton
import triton.language as tl

SCALE = tl.constexpr(2)

@triton.jit
def scaled(x):
    return x * SCALE
"""
LIBRARY = """
import triton
import triton.language as tl

def make(shift):
    SHIFT = tl.constexpr(shift)

    @triton.autotune([triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 64})], key=["n"])
    @triton.heuristics({"EVEN": lambda given: given["n"] % given["BLOCK"] == 0})
    @triton.jit(do_not_specialize=["loose"])
    def kernel(x, y, n, one, loose, BLOCK: tl.constexpr, EVEN: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + i, helpers.scaled(tl.load(x + i * one, (i < n) | EVEN)) + SHIFT + loose, i < n)

    return kernel
"""
_folders = itertools.count()


@pytest.fixture
def kernel_from(tmp_path):
    def load(name, text):
        (folder := tmp_path / str(next(_folders))).mkdir()
        spec = importlib.util.spec_from_file_location(name, write_script(folder, text))
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module

    def kernel_from(library=LIBRARY, helpers=HELPERS, shift=1):
        module = load("library", library)
        module.helpers = load("helpers", helpers)
        return Kernel(module.make(shift))

    return kernel_from


def test_identity_covers_callees_and_constants_but_not_comments_lines_or_paths(kernel_from):
    first = kernel_from().identity
    moved = LIBRARY.replace("        i = ", '        """Notes."""\n\n        # more\n        i  = ')
    assert kernel_from("\n\n" + moved, "# a comment\n" + HELPERS).identity == first
    changed = [
        kernel_from(shift=2),
        kernel_from(helpers=HELPERS.replace("constexpr(2)", "constexpr(3)")),
        kernel_from(helpers=HELPERS.replace("x * SCALE", "x + SCALE")),
        kernel_from(LIBRARY.replace("== 0}", "!= 0}")),
    ]
    assert len({first, *(each.identity for each in changed)}) == 5


def test_a_builder_compiles_for_sm_90_what_the_programs_own_launch_would(
    kernel_from, tmp_path, monkeypatch
):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    kernel = kernel_from()
    args = torch.randn(200)[1:], torch.empty(96), 96, 1, 16
    kwargs = {"grid": lambda meta: (triton.cdiv(96, meta["BLOCK"]),), "warmup": False}
    site = kernel.site(kernel.named(args, kwargs))
    menu = kernel.menu(args, kwargs)
    on_gpu = replace(site, target=replace(site.target, device="cuda"))
    with (
        mock.patch.object(triton_launch.Gpu, "current", lambda: H100),
        mock.patch.object(torch.cuda, "is_current_stream_capturing", lambda: False),
    ):
        captured = captured_launch(Launch(kernel, on_gpu, menu, args, kwargs), widen=False)
    assert captured.skipped is None
    variant, config = next(iter(menu.listed.items()))
    build = pickle.loads(
        pickle.dumps(ConfigCandidate(captured.specimen.recipe, variant, 0))
    ).build()
    assert build.binary
    assert "helpers" not in sys.modules
    entries = set((tmp_path / "cache").iterdir())
    own = triton_launch.compiled_for(H100, kernel.autotuner.fn, config, args, kwargs)
    assert ".target sm_90" in own.asm["ptx"]
    assert set((tmp_path / "cache").iterdir()) == entries


def test_a_kernel_inside_torch_compile_is_captured_and_looked_up(tmp_path):
    environment = SIMULATED_TRITON | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor")}
    succeeded(python(ROOT / "tests/handwritten/compiled.py", tmp_path / "db", env=environment))
