"""The Triton kernels that Inductor generates: editing, compiling, launching and watching them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any
from unittest import mock

from tunesmith.compiler import triton_cache
from tunesmith.compiler.scope import setting, wrap
from tunesmith.workers.protocol import Build

SourceEditor = Callable[[str], str]
NAME = "unnamed_kernel"  # of the function in every source that an editor sees

_editor: ContextVar[SourceEditor | None] = ContextVar("kernel_editor", default=None)


def editing_kernels(editor: SourceEditor | None) -> AbstractContextManager[None]:
    """Pass each kernel's source through `editor` as it is generated, so caches keep the result."""
    if editor:
        _wrap_code_generator()
    return setting(_editor, editor)


@functools.cache
def _wrap_code_generator() -> None:
    from torch._inductor.codegen.triton import TritonScheduling
    from torch._inductor.utils import Placeholder

    def define_kernel(stock: Any, scheduling: Any, source: str, *args: Any, **kwargs: Any) -> Any:
        if editor := _editor.get():
            # The blank for the kernel's name is not valid Python.
            blank, name = f"def {Placeholder.KERNEL_NAME!s}(", f"def {NAME}("
            source = editor(source.replace(blank, name)).replace(name, blank)
        return stock(scheduling, source, *args, **kwargs)

    wrap(TritonScheduling, "define_kernel", define_kernel)


def _standalone(source: str) -> str:
    from torch._inductor.utils import Placeholder

    return source.replace(str(Placeholder.DESCRIPTIVE_NAME), NAME)


def largest_block(prefix: str) -> int | None:
    """Masks are left out on the assumption that no block is larger. Nothing else enforces it."""
    from torch._inductor.runtime.hints import TRITON_MAX_BLOCK

    return TRITON_MAX_BLOCK.get(prefix.upper())


def most_cooperating() -> int:
    """Programs on one row of a cooperative reduction, for which its workspace is sized."""
    from torch._inductor.runtime.hints import TRITON_MAX_RSPLIT

    return TRITON_MAX_RSPLIT


def largest_tile() -> int:
    from triton.language.core import TRITON_MAX_TENSOR_NUMEL

    return int(TRITON_MAX_TENSOR_NUMEL)


def use_inductors_assembler() -> None:
    """Inductor may switch to torch's own ptxas, whose version is in Triton's cache keys.

    A process keeps the first version that it has seen, so all workers must switch before that.
    """
    from torch._inductor.runtime.compile_tasks import _set_triton_ptxas_path

    _set_triton_ptxas_path()


def precompile(source: str) -> Any:
    """Fill Triton's cache for the device that the source names. This needs no GPU."""
    from torch._inductor.codecache import PyCodeCache
    from torch._inductor.runtime import triton_helpers

    use_inductors_assembler()
    # Compiling uses no driver, but the generated module starts by asking for one.
    with mock.patch.object(triton_helpers, "set_driver_to_gpu"):
        kernel = getattr(PyCodeCache.load(_standalone(source)), NAME)
        if not kernel.triton_interpret:
            kernel.precompile(warm_cache_only=True)
    return kernel


def build(source: str, *launch: object) -> Build:
    """Compile it for another node to load. `launch` is whatever decides its grid."""
    compiled = [result.kernel for result in precompile(source).compile_results]
    return triton_cache.to_build(compiled, *launch)


def load(source: str, device: str, artifact: bytes = b"") -> Callable[[Sequence[Any]], None]:
    """A function that launches the kernel as a compiled graph does."""
    from torch._dynamo.device_interface import get_interface_for_device
    from torch._inductor.async_compile import AsyncCompile
    from torch._inductor.codecache import PyCodeCache

    if artifact:
        PyCodeCache.load(_standalone(source))  # Inductor's first kernel moves Triton's cache
        triton_cache.install(artifact)
    scope = {NAME: AsyncCompile().triton(NAME, _standalone(source), device_str=device)}
    AsyncCompile().wait(scope)
    interface = get_interface_for_device(device)
    index = interface.current_device()

    def launch(args: Sequence[Any]) -> None:
        scope[NAME].run(*args, stream=interface.get_raw_stream(index))

    return launch


@contextmanager
def watching_launches(
    watch: Callable[[Any, Sequence[Any], Callable[[], Any]], None],
) -> Iterator[None]:
    """Have `watch(kernel, args, launch)` make each launch."""
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    run: Any = CachingAutotuner.run

    def watched(kernel: Any, *args: Any, **kwargs: Any) -> None:
        watch(kernel, args, lambda: run(kernel, *args, **kwargs))

    with mock.patch.object(CachingAutotuner, "run", watched):
        yield


def metadata_of(kernel: Any) -> dict[str, Any]:
    return dict(kernel.inductor_meta)


def launch_of(kernel: Any) -> dict[str, int]:
    """The configuration that a kernel has settled on, once it has run."""
    chosen = kernel.launchers[0].config if kernel.launchers else kernel.configs[0]
    return {**chosen.kwargs, "num_warps": chosen.num_warps}
