"""Doing a transaction again after the server has interrupted it."""

import functools
from collections.abc import Callable
from contextlib import suppress

from tunesmith.storage.errors import InterruptedTransaction

_REPEATS = 2  # each waits for a server that is away


def repeated[**P, T](transaction: Callable[P, T]) -> Callable[P, T]:
    """It must do no harm twice, since a commit that gave no answer may have been made."""

    @functools.wraps(transaction)
    def repeating(*args: P.args, **kwargs: P.kwargs) -> T:
        for _ in range(_REPEATS):
            with suppress(InterruptedTransaction):
                return transaction(*args, **kwargs)
        return transaction(*args, **kwargs)

    return repeating
