"""torch's caches of compiled graphs: taking their new entries, and going round them."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch._functorch import config as functorch_config
from torch._inductor import config
from torch._inductor.codecache import torch_key
from torch._inductor.runtime import triton_compat
from torch.compiler._cache import CacheArtifactManager


def hash_compilers() -> None:
    """Every graph's key holds these, on any device, and each new process reads all their files."""
    torch_key()
    if triton_compat.HAS_TRITON:
        triton_compat.triton_key()


@contextmanager
def collecting_artifacts() -> Iterator[list[bytes]]:
    """Afterwards, the list holds the cache entries of what was compiled inside, if any."""
    packed: list[bytes] = []
    with CacheArtifactManager.with_fresh_cache():
        yield packed
        if saved := torch.compiler.save_cache_artifacts():
            packed.append(saved[0])


@contextmanager
def bypassing_caches() -> Iterator[None]:
    """Inside, every graph goes through code generation. Compiled kernels are still reused."""
    graph_caches = config.patch(fx_graph_cache=False, fx_graph_remote_cache=False)
    with graph_caches, functorch_config.patch(enable_autograd_cache=False):
        yield
