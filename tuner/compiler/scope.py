"""Switching our hooks in Inductor on for one compile."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

Hook = Callable[[], AbstractContextManager[None]]


@contextmanager
def setting[T](variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """From now on, calls of a function or method go to `wrapper(stock, ...)`."""
    found = vars(owner)[name]
    kind = type(found) if isinstance(found, staticmethod | classmethod) else None
    stock = found.__func__ if kind else found

    @functools.wraps(stock)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(stock, *args, **kwargs)

    setattr(owner, name, kind(wrapped) if kind else wrapped)
