"""Tensor memory: what a call needs at its peak, and what a call must not find there."""

import gc
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from tunesmith.devices import device_type

_POISON_BYTE = 0xFF  # NaN in every common float type, and -1 in every signed integer
_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def free_bytes(device: str) -> int:
    return device_type(device).free_bytes()


def peak_bytes(call: Callable[[], object], device: str) -> int:
    """The most that `call` holds at once, beyond what was allocated before it."""
    gc.collect(1)  # the young generations hold an earlier call's garbage; all would take 0.2 s
    gc.disable()  # or the figure would depend on when a collection happens to run
    try:
        return device_type(device).peak_bytes(call)
    finally:
        gc.enable()


def poison(tensors: Iterable[Tensor]) -> None:
    """Overwrite whole storages, so that no later program can pass by leaving them as they are."""
    for tensor in tensors:
        as_bytes(tensor.untyped_storage()).fill_(_POISON_BYTE)


def same_bits(one: Tensor, other: Tensor) -> bool:
    """NaN included. False too for the few types that cannot be viewed as integers."""
    bits = _BITS.get(one.itemsize)
    if one.dtype != other.dtype or bits is None or one.is_complex():
        return False
    return torch.equal(one.detach().view(bits), other.detach().view(bits))


def as_bytes(storage: torch.UntypedStorage) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
