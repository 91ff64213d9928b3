"""PyTorch's own samples for its operators, and the ATen calls that a function makes."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tunesmith.errors import TunesmithError

Call = tuple[Sequence[Any], dict[str, Any]]


@functools.cache
def op_infos() -> dict[str, Any]:
    """Each has `op` and `sample_inputs`."""
    try:
        # Importing it freezes the back ends' switches and seeds the generator.
        with torch.backends.__allow_nonbracketed_mutation(), torch.random.fork_rng([]):
            from torch.testing._internal.common_methods_invocations import op_db
    except ModuleNotFoundError as error:
        raise TunesmithError(
            f"PyTorch's operator samples need the package '{error.name}'. Install it with pip."
        ) from None
    return {info.full_name: info for info in op_db}


@contextmanager
def watching_calls(watch: Callable[[str, Call], None]) -> Iterator[None]:
    """`watch` sees the name and arguments of each call that succeeds."""

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            result = op(*args, **(kwargs or {}))
            watch(str(op), (args, kwargs or {}))
            return result

    with Watching():  # type: ignore[no-untyped-call]
        yield
