"""Hearing of each Triton kernel that torch traces. This loads with torch, so it is light."""

from contextvars import ContextVar
from types import ModuleType
from typing import Any

from tunesmith.compiler import autotuners, hook
from tunesmith.compiler.scope import setting, wrap

_is_inside: ContextVar[bool] = ContextVar("tracing_kernel", default=False)
# Under negative numbers. torch's own count up, and are part of graphs' keys.
_kernels: dict[int, Any] = {}


def intercept(module: ModuleType) -> None:
    tracer, table = (getattr(module, name, None) for name in ("TritonHOPifier", "KernelSideTable"))
    is_known = hasattr(tracer, "call_triton_kernel") and hasattr(table, "get_kernel")
    if is_known and not hasattr(module, "tunesmith_intercepts"):
        vars(module)["tunesmith_intercepts"] = True
        wrap(tracer, "call_triton_kernel", _call_kernel)
        wrap(table, "get_kernel", _get_kernel)
        autotuners.hide_from_dynamo()


def number_of(kernel: Any) -> int:
    """For a node's `kernel_idx`."""
    number = -1 - len(_kernels)
    _kernels[number] = kernel
    return number


def _get_kernel(stock: Any, table: Any, idx: int) -> Any:
    return _kernels[idx] if idx in _kernels else stock(table, idx)


def _call_kernel(stock: Any, tracer: Any, variable: Any, args: Any, kwargs: Any, tx: Any) -> Any:
    kernel = variable.kernel
    is_autotuned = hasattr(kernel, "configs")
    if _is_inside.get():  # torch calls itself with each autotuner that it derives
        if is_autotuned:
            autotuners.leave_alone(kernel)
        return stock(tracer, variable, args, kwargs, tx)
    with setting(_is_inside, True):
        is_wanted = hook.in_force or hasattr(kernel, "declared")
        if not (is_autotuned and is_wanted and autotuners.is_ours(kernel)):
            return stock(tracer, variable, args, kwargs, tx)
        from tunesmith.compiler.traced_kernels import TracedCall

        return TracedCall(variable, args, kwargs, tx).trace(
            lambda variable: stock(tracer, variable, args, kwargs, tx)
        )
