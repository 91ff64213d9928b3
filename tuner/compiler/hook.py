"""Standing in front of Inductor and Triton's autotuner, without importing either."""

import functools
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from tunesmith.compiler.compilation import Compilation

Handler = Callable[["Compilation"], Any]
Role = Literal["capture", "lookup"]

_handlers: dict[Role, Handler | None] = {"capture": None, "lookup": None}
_thread = threading.local()
in_force: Handler | None = None  # capture goes before lookup


def set_handler(role: Role, handler: Handler | None) -> Handler | None:
    """Send each compile to `handler`, and return the one before.

    If it has `kernels`, launches of autotuned Triton kernels go to that.
    """
    global in_force
    previous, _handlers[role] = _handlers[role], handler
    in_force = _handlers["capture"] or _handlers["lookup"]
    install()
    return previous


def install() -> None:
    for name, intercept in _INTERCEPTED.items():
        if module := sys.modules.get(name):
            intercept(module)
        elif _ImportWatcher not in sys.meta_path:
            sys.meta_path.insert(0, _ImportWatcher)


def kernels_of(handler: Handler | None) -> Any:
    return getattr(handler, "kernels", None)


def handler(role: Role) -> Handler | None:
    return _handlers[role]


def forget_compiled_code() -> None:
    """Have functions compile again on their next call. torch's caches on disk stay."""
    if "torch._dynamo" in sys.modules:
        sys.modules["torch._dynamo"].reset_code_caches()


@contextmanager
def unhandled() -> Iterator[None]:
    """Inside, compiles go straight to Inductor, which calls its own entry again for options."""
    before = getattr(_thread, "unhandled", False)
    _thread.unhandled = True
    try:
        yield
    finally:
        _thread.unhandled = before


def _intercept_inductor(module: ModuleType) -> None:
    stock = getattr(module, "compile_fx", None)
    if stock is None or hasattr(stock, "intercepted"):
        return

    @functools.wraps(stock)
    def compile_fx(*args: Any, **kwargs: Any) -> Any:
        handler = in_force
        exported = getattr(getattr(module, "V", None), "aot_compilation", False)
        # Other callers with a table or an inner compiler of their own are not ours.
        foreign = "decompositions" in kwargs or ("inner_compile" in kwargs and not exported)
        ours = len(args) == 2 and not foreign
        if handler is None or not ours or getattr(_thread, "unhandled", False):
            return stock(*args, **kwargs)
        from tunesmith.compiler.compilation import Compilation
        from tunesmith.compiler.export import Export
        from tunesmith.compiler.kernel_graphs import entry_for

        is_capture = handler is _handlers["capture"]
        is_boxed = any(isinstance(value, list) for value in args[1])  # as compiled autograd's are
        entry = stock if exported or is_boxed else entry_for(args[0], stock, is_capture=is_capture)
        with unhandled():
            return handler((Export if exported else Compilation)(entry, args[0], args[1], kwargs))

    vars(compile_fx)["intercepted"] = True
    vars(module)["compile_fx"] = compile_fx


def _intercept_autotuner(module: ModuleType) -> None:
    from tunesmith.compiler import autotuners

    if hasattr(getattr(module, "Autotuner", None), "run"):
        autotuners.intercept(module.Autotuner)


def _intercept_tracing(module: ModuleType) -> None:
    from tunesmith.compiler import traced_hook

    traced_hook.intercept(module)


_INTERCEPTED = {
    "torch._higher_order_ops.triton_kernel_wrap": _intercept_tracing,
    "torch._inductor.compile_fx": _intercept_inductor,
    "triton.runtime.autotuner": _intercept_autotuner,
}


class _ImportWatcher:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _INTERCEPTED or (spec := PathFinder.find_spec(name, path)) is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_intercept(module: ModuleType) -> None:
            execute(module)
            _INTERCEPTED[name](module)

        loader.exec_module = execute_and_intercept
        return spec
