"""Copies of tensors whose values matter, within a limit for the whole process."""

import weakref

import psutil
from torch import Tensor

MOST_BYTES = 64 << 30
_COPIES = 5  # the kept one, and those made while it is pickled and sent

_total = 0  # bytes of the copies that are still alive


class TooMuchToKeep(Exception):
    """Raised before anything is copied."""


def require_room(*tensors: Tensor) -> None:
    most = min(MOST_BYTES, psutil.virtual_memory().total // _COPIES)
    if (needed := _total + sum(each.numel() * each.element_size() for each in tensors)) > most:
        raise TooMuchToKeep(
            f"with its indices, masks and quantised values, capture would keep "
            f"{needed / 2**30:,.1f} GiB, and the limit here is {most / 2**30:.1f} GiB"
        )


def kept_copy(tensor: Tensor) -> Tensor:
    """On the CPU. Raises TooMuchToKeep."""
    require_room(tensor)
    copy = tensor.to("cpu", copy=True)
    _count(nbytes := copy.numel() * copy.element_size())
    weakref.finalize(copy.untyped_storage(), _count, -nbytes).atexit = False
    return copy


def _count(nbytes: int) -> None:
    global _total
    _total += nbytes
