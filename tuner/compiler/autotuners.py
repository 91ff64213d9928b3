"""Standing in front of Triton's autotuner. This is imported with Triton, so it imports little."""

import copy
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tunesmith.compiler import hook

# Among an autotuner's attributes.
_OURS = "tunesmith_launcher"
_LEFT_ALONE = "tunesmith_leaves_alone"


def intercept(autotuner_class: Any) -> None:
    """Each launch goes to the launcher that the handler in force makes for its kernel."""
    if hasattr(autotuner_class, _OURS):
        return
    stock = autotuner_class.run

    @functools.wraps(stock)
    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        handler = hook.in_force
        if handler is None:
            return stock(self, *args, **kwargs)
        owner, autotuner, launcher = self.tunesmith_launcher
        if owner is not handler or autotuner is not self:  # a copy has the original's attributes
            launcher = _launcher(handler, self, functools.partial(stock, self))
            self.tunesmith_launcher = handler, self, launcher
        return launcher(args, kwargs)

    vars(run)["_torchdynamo_disable"] = True  # or Dynamo would trace our handlers
    setattr(autotuner_class, _OURS, (None, None, None))
    autotuner_class.run = run


def hide_from_dynamo() -> None:
    """After a graph break it compiles the frames that are called."""
    from torch._C._dynamo import eval_frame

    frames: Any = eval_frame
    if not hasattr(frames, "_FrameExecStrategy"):
        return
    skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    for code in intercept.__code__.co_consts:
        if getattr(code, "co_name", None) == "run":
            frames.set_code_exec_strategy(code, skip)


def _launcher(handler: Any, autotuner: Any, stock: Callable[..., Any]) -> Callable[..., Any]:
    kernels = hook.kernels_of(handler) if is_ours(autotuner) else None
    ours = kernels and kernels.launcher(autotuner, stock)
    return ours or (lambda args, kwargs: stock(*args, **kwargs))


def leave_alone(autotuner: Any) -> None:
    """For those that torch derives from a user's, whose grids fit their own list only."""
    vars(autotuner)[_LEFT_ALONE] = True
    vars(autotuner).pop(_OURS, None)


def is_ours(autotuner: Any) -> bool:
    return _LEFT_ALONE not in vars(autotuner)


def stock_key(autotuner: Any, named: Mapping[str, Any]) -> tuple[Any, ...]:
    """Where stock keeps its choice for these arguments, in `autotuner.cache`."""
    given = {name: value for name, value in named.items() if name in autotuner.arg_names}
    dtypes = [str(value.dtype) for value in given.values() if hasattr(value, "dtype")]
    return (*(given[name] for name in autotuner.keys if name in given), *dtypes)


class Loans:
    """Programs look for a choice where stock leaves it. Ours stay there only while we choose."""

    def __init__(self) -> None:
        self._lent: list[tuple[Any, Any, Any]] = []

    def lend(self, autotuner: Any, key: Any, config: Any) -> None:
        if key not in autotuner.cache:
            autotuner.cache[key] = config
            self._lent.append((autotuner, key, config))
        vars(autotuner).setdefault("configs_timings", {})  # nothing has been timed
        vars(autotuner).setdefault("bench_time", 0.0)

    def withdraw(self, only: Any = None) -> None:
        lent, self._lent = self._lent, []
        for autotuner, key, config in lent:
            if only is not None and autotuner is not only:
                self._lent.append((autotuner, key, config))
            elif autotuner.cache.get(key) is config:
                del autotuner.cache[key]


def pruned(autotuner: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The configurations that stock would time."""
    if len(autotuner.configs) == 1:
        return list(autotuner.configs)
    own = copy.copy(autotuner)  # another thread may be inside stock's launch, which reads `nargs`
    own.nargs = dict(zip(autotuner.arg_names, args, strict=False))
    return list(own.prune_configs(dict(kwargs)))


def reset_as_stock(
    autotuner: Any, config: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> None:
    """Stock applies `reset_to_zero` once more after its timing, and some callers rely on it."""
    import triton

    # Before 3.8, it also timed a list that was pruned to one.
    times_one = tuple(map(int, triton.__version__.split(".")[:2])) < (3, 8)
    if len(autotuner.configs if times_one else pruned(autotuner, args, kwargs)) > 1:
        named = dict(zip(autotuner.arg_names, args, strict=False))
        autotuner.pre_hook({**named, **kwargs, **config.all_kwargs()}, reset_only=True)
