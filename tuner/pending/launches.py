"""A kernel launch's definition: the kernel's import path, its arguments' layouts, and its grid."""

import inspect
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

import torch
from triton import language
from triton.runtime import Autotuner

from tunesmith.compiler import autotuners, triton_launch, triton_source
from tunesmith.handwritten.configs import encoded
from tunesmith.handwritten.kernel import Kernel, tensors_in
from tunesmith.handwritten.layout import laid_out
from tunesmith.pending.codec import Encoder
from tunesmith.storage.misses import Definition

_MOST_GRIDS = 4096


class _Undefinable(Exception):
    pass


def launch_definition(kernel: Kernel, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Definition:
    """It reads no tensor, and never raises."""
    try:
        with triton_launch.unobserved():
            return _definition(kernel, args, kwargs)
    except _Undefinable as reason:
        return Definition(obstacle=str(reason))
    except Exception as error:
        return Definition(obstacle=f"its launch cannot be stored ({type(error).__name__})")


def autotuner_in(decorated: Any) -> Any:
    """None if it is no autotuned kernel."""
    with suppress(AttributeError):
        layers = triton_source.layers(decorated)
        return next((each for each in layers if isinstance(each, Autotuner)), None)
    return None


def _definition(kernel: Kernel, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Definition:
    named = kernel.named(args, kwargs)
    given = {name: value for name, value in named.items() if name not in ("grid", "warmup")}
    tensors = [(name, value) for name, value in given.items() if isinstance(value, torch.Tensor)]
    if "grid" not in kwargs or not triton_launch.are_real([tensor for _, tensor in tensors]):
        raise _Undefinable("it was not launched on real tensors, as inside a compiled graph")
    if "pointer_type" in kernel.code:
        raise _Undefinable("it may take addresses as integers")
    for name, tensor in tensors:
        if not tensor.is_floating_point():
            raise _Undefinable(f"its argument {name} may hold indices, with no provable bounds")
    module, name = _import_path(kernel)
    buffers, views, _ = laid_out(tensors)
    data = {
        "module": module,
        "name": name,
        "buffers": [[buffer.nbytes, buffer.misalignment] for buffer in buffers],
        "tensors": {
            view.argument: [view.buffer, view.offset - buffers[view.buffer].start, spec]
            for view, spec in zip(views, Encoder()([view.spec for view in views]), strict=True)
        },
        "others": {k: _plain(k, v) for k, v in given.items() if not isinstance(v, torch.Tensor)},
        "positional": len(args),
        **_grids(kernel, args, kwargs),
    }
    return Definition(data, float(sum(buffer.nbytes for buffer in buffers)))


def _import_path(kernel: Kernel) -> tuple[str, str]:
    module = str(kernel.jit.fn.__module__)
    if module != "__main__" and module in sys.modules:
        for name, value in list(vars(sys.modules[module]).items()):
            is_kernel = type(value).__module__.startswith(("triton.", "tunesmith."))
            if (is_kernel or name == kernel.name) and autotuner_in(value) is kernel.autotuner:
                return module, name
    raise _Undefinable("it has no import path: it is defined in the script, or in a function")


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, language.dtype):
        return {"triton": value.name}
    if tensors_in(value) or not (value is None or type(value) in (bool, int, float, str)):
        raise _Undefinable(f"its argument {name} is a {type(value).__name__}")
    return Encoder()(value)


def _grids(kernel: Kernel, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """A grid may be code, so its value under each configuration is stored."""
    grid = kwargs["grid"]
    if not callable(grid):
        return {"axes": [], "grids": [[[], [*map(int, grid)]]]}
    settings = [*_settings(kernel, args, kwargs)]
    axes = sorted(set.intersection(*map(set, settings)) & set(kernel.arg_names))
    heuristics = [each.values for each in triton_source.layers(kernel.autotuner.fn)[:-1]]
    parameters = inspect.signature(kernel.jit.fn).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    grids = {}
    for each in settings:
        meta = defaults | kernel.named(args, kwargs) | each
        with suppress(Exception):  # then that configuration fails its trial
            for name, compute in (pair for values in heuristics for pair in values.items()):
                meta[name] = compute(meta)
            grids[tuple(encoded(each[axis]) for axis in axes)] = [*map(int, grid(meta))]
    if not grids:
        raise _Undefinable("its grid cannot be computed apart from a launch")
    return {"axes": axes, "grids": [*grids.items()]}


def _settings(
    kernel: Kernel, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    if kernel.space is None:
        yield from (each.all_kwargs() for each in autotuners.pruned(kernel.autotuner, args, kwargs))
        return
    axes = {axis: v for axis, v in kernel.space.declared.axes.items() if axis in kernel.arg_names}
    if math.prod(map(len, axes.values())) > _MOST_GRIDS:
        raise _Undefinable(f"its grid is a function of over {_MOST_GRIDS} configurations")
    yield from (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
