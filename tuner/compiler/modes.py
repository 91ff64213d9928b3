"""Compiling one function many times over in one process, as a benchmark does."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from torch._dynamo import config as dynamo_config
from torch._functorch import config as functorch_config
from torch._inductor import list_mode_options


def compiled_apart(
    function: Callable[..., Any], name: str, owner: str, *, max_autotune: bool = False
) -> Callable[..., Any]:
    """For static sizes, and sharing no compiled code with another `owner`."""

    def named(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    # Its own code gives it its own name in reports, and no guards of others to go through.
    named.__code__ = named.__code__.replace(co_name=name, co_qualname=name)
    # The timer takes launch overhead out where CUDA graphs would.
    options = list_mode_options("max-autotune-no-cudagraphs") if max_autotune else {}
    # After a graph break Dynamo shares code between equal options. This one changes no code or key.
    return torch.compile(named, dynamic=False, options={**options, "trace.debug_dir": owner})


@contextmanager
def compiling_everything() -> Iterator[None]:
    """Past its limits Dynamo runs a function uncompiled, which would be timed as compiled."""
    with (
        dynamo_config.patch(recompile_limit=sys.maxsize, accumulated_recompile_limit=sys.maxsize),
        # A builder may have to stop in the forward pass, at a kernel that benchmarks itself.
        functorch_config.patch(force_non_lazy_backward_lowering=True),
    ):
        yield


@contextmanager
def noting_triton_kernels() -> Iterator[list[Any]]:
    """Each kernel that is compiled inside, or found in the cache, as `to_build` takes it."""
    kernels: list[Any] = []
    if (triton := sys.modules.get("triton")) is None:
        yield kernels
        return

    def listener(*, metadata: dict[str, Any], **_: Any) -> None:
        kernels.append(SimpleNamespace(hash=metadata["hash"]))

    with triton.knobs.compilation.scope():
        triton.knobs.compilation.listener = listener
        yield kernels
