"""Standing between torch.compile and Inductor, without importing torch before the program does."""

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

_ENTRY_MODULE = "torch._inductor.compile_fx"
_handlers: dict[Role, Handler | None] = {"capture": None, "lookup": None}
_thread = threading.local()


def set_handler(role: Role, handler: Handler | None) -> Handler | None:
    """Send each compile to `handler`, and return the one before. Capture goes before lookup."""
    previous, _handlers[role] = _handlers[role], handler
    if module := sys.modules.get(_ENTRY_MODULE):
        _intercept(module)
    elif _ImportWatcher not in sys.meta_path:
        sys.meta_path.insert(0, _ImportWatcher)
    return previous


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


def _intercept(module: ModuleType) -> None:
    stock = getattr(module, "compile_fx", None)
    if stock is None or hasattr(stock, "intercepted"):
        return

    @functools.wraps(stock)
    def compile_fx(*args: Any, **kwargs: Any) -> Any:
        handler = _handlers["capture"] or _handlers["lookup"]
        exported = getattr(getattr(module, "V", None), "aot_compilation", False)
        # Other callers with a table or an inner compiler of their own are not ours.
        foreign = "decompositions" in kwargs or ("inner_compile" in kwargs and not exported)
        ours = len(args) == 2 and not foreign
        if handler is None or not ours or getattr(_thread, "unhandled", False):
            return stock(*args, **kwargs)
        from tunesmith.compiler.compilation import Compilation
        from tunesmith.compiler.export import Export

        with unhandled():
            return handler((Export if exported else Compilation)(stock, args[0], args[1], kwargs))

    vars(compile_fx)["intercepted"] = True
    vars(module)["compile_fx"] = compile_fx


class _ImportWatcher:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _ENTRY_MODULE or (spec := PathFinder.find_spec(name, path)) is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_intercept(module: ModuleType) -> None:
            execute(module)
            _intercept(module)

        loader.exec_module = execute_and_intercept
        return spec
