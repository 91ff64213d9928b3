"""Noticing code that reads a kernel's `best_config`, and then launches a plain kernel.

It may launch that one with the first one's configuration, which no trial covers.
"""

import sys
import weakref
from typing import Any

from triton.runtime import Autotuner, KernelInterface

from tunesmith.compiler.triton_source import is_jit

_stock_getitem = KernelInterface.__getitem__
_read: "weakref.WeakSet[Any]" = weakref.WeakSet()
_passed_on: "weakref.WeakSet[Any]" = weakref.WeakSet()


def watch(is_on: bool) -> None:
    KernelInterface.__getitem__ = _watched_getitem if is_on else _stock_getitem
    if is_on:
        Autotuner.best_config = _Watched()
    elif "best_config" in vars(Autotuner):
        del Autotuner.best_config


def may_be_passed_on(autotuner: Any) -> bool:
    return autotuner in _passed_on


class _Watched:
    def __get__(self, autotuner: Any, _: object = None) -> Any:
        if autotuner is None or "best_config" not in vars(autotuner):
            raise AttributeError("best_config")
        reader = _package(sys._getframe(1).f_globals.get("__name__"))
        if reader == _package(autotuner.base_fn.__module__):
            _read.add(autotuner)
        return vars(autotuner)["best_config"]

    def __set__(self, autotuner: Any, config: Any) -> None:
        vars(autotuner)["best_config"] = config


def _watched_getitem(kernel: Any, grid: Any) -> Any:
    if _read and is_jit(kernel):
        package = _package(kernel.fn.__module__)
        _passed_on.update(each for each in _read if _package(each.base_fn.__module__) == package)
    return _stock_getitem(kernel, grid)


def _package(module: object) -> str:
    return str(module).partition(".")[0]
