"""Launching one configuration of a Triton kernel, and compiling it where there is no GPU."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure
from triton.runtime.driver import driver
from triton.runtime.errors import OutOfResources, PTXASError
from triton.runtime.jit import TensorWrapper

from tunesmith.compiler.triton_source import Source, constexpr_names, describe, layers

# Raised before anything has run. Stock's autotuner passes over a configuration for the first.
UNFIT = (OutOfResources, CompileTimeAssertionFailure, PTXASError)
UNBUILDABLE = (*UNFIT, CompilationError)
_NO_DEVICE = "offline"
_TRACED = ("FakeTensor", "FunctionalTensor")
_DIVISOR = 16  # Triton specialises pointers and integers that are multiples of it
_RUN_TIME = ("base", "shape", "strides")  # of a descriptor


@dataclass(frozen=True)
class Gpu:
    """All that a compile needs to know."""

    backend: str
    architecture: int | str
    warp_size: int
    shared_memory: int  # bytes that one block may have

    @classmethod
    def current(cls) -> "Gpu":
        target = driver.active.get_current_target()
        properties = driver.active.utils.get_device_properties(driver.active.get_current_device())
        return cls(target.backend, target.arch, target.warp_size, properties["max_shared_mem"])


def with_tensors(value: Any, change: Callable[[Any], Any], kind: type = torch.Tensor) -> Any:
    """An argument with each tensor in it changed: bare, in a tuple, or behind a descriptor."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, tuple):
        items = [with_tensors(item, change, kind) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if not isinstance(getattr(value, "base", None), kind):
        return value
    changed = copy.copy(value)
    changed.base = change(value.base)
    if isinstance(value, TensorWrapper):
        changed.data, changed.device = changed.base, getattr(changed.base, "device", None)
    elif isinstance(getattr(value, "block_shape", None), list):
        changed.block_shape = list(value.block_shape)  # hooks write to it
    return changed


def launch(kernel: Any, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """As an autotuner launches its choice. `kernel` is what it wraps."""
    settings = config.all_kwargs()
    if config.pre_hook is not None:
        config.pre_hook({**dict(zip(kernel.arg_names, args, strict=False)), **kwargs, **settings})
    return kernel.run(*args, **kwargs, **settings)


def are_real(tensors: Sequence[torch.Tensor]) -> bool:
    return not any(each.is_meta or type(each).__name__ in _TRACED for each in tensors)


@contextmanager
def unobserved() -> Iterator[None]:
    """Inside, our operators are no part of the program's, which checkpointing counts."""
    from torch.utils._python_dispatch import _disable_current_modes

    with _disable_current_modes(), torch.no_grad():
        yield


def specialisation(jit: Any, named: Mapping[str, Any]) -> dict[str, Any]:
    """What a binary assumes of these arguments, as plain data."""
    constexprs, options = constexpr_names(jit), Source(jit).options
    loose = options.get("do_not_specialize", ())
    return {
        name: describe(value)
        if name in constexprs or name not in jit.arg_names
        else _assumed(value, name not in loose and jit.arg_names.index(name) not in loose)
        for name, value in named.items()
        if name not in ("grid", "warmup")
    }


def _assumed(value: Any, specialises: bool) -> Any:
    if isinstance(value, tuple):
        return [_assumed(item, specialises) for item in value]
    if hasattr(value, "data_ptr"):
        return [str(value.dtype), specialises and value.data_ptr() % _DIVISOR == 0]
    if hasattr(value, "block_shape"):
        rest = {name: each for name, each in vars(value).items() if name not in _RUN_TIME}
        return [str(value.base.dtype), describe(rest)]
    if type(value) is int:
        facts = [value == 1, value % _DIVISOR == 0] if specialises else []
        return [-(2**31) <= value < 2**31, value < 2**63, *facts]
    return type(value).__name__ if isinstance(value, float | bool) else describe(value)


def allow_scratch_memory(device: str) -> None:
    """Kernels that make descriptors on the device need an allocator."""
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device=device))


def compiled_for(
    gpu: Gpu, kernel: Any, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Through the kernel's own launch path, so that it is specialised exactly as a launch is.

    None if a hook or a heuristic needs real tensors.
    """
    from unittest import mock

    from tunesmith.compiler import triton_cache

    jit = layers(kernel)[-1]
    target = GPUTarget(gpu.backend, gpu.architecture, gpu.warp_size)
    absent = SimpleNamespace(
        get_current_device=lambda: _NO_DEVICE,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: target,
    )
    with (
        mock.patch.object(driver, "_active", absent),
        mock.patch.object(jit, "run", wraps=jit.run) as compiling,
        triton_cache.refusing_shared_memory_over(gpu.shared_memory),
    ):
        try:
            return launch(kernel, config, args, {**kwargs, "warmup": True})
        except Exception:
            if compiling.called:
                raise
            return None
        finally:
            jit.device_caches.pop(_NO_DEVICE, None)
