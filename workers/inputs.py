"""Inputs that are made once, and put back as they were before each use."""

from collections.abc import Sequence

from torch import Tensor

from tunesmith.workers import memory

_SPARE_SHARE = 1 / 16  # of the device's free memory, which saved copies may take


class SavedInputs:
    """Whole storages are saved, so views of one stay views of it."""

    def __init__(self, tensors: Sequence[Tensor], device: str, *, on_host: bool = False) -> None:
        self._tensors = tensors
        storages = (tensor.untyped_storage() for tensor in tensors)
        self._storages = [*{(s.device, s.data_ptr()): s for s in storages}.values()]
        size = sum(storage.nbytes() for storage in self._storages)
        on_host = on_host or size > _SPARE_SHARE * memory.free_bytes(device)
        self._saved = [
            memory.as_bytes(storage).to("cpu" if on_host else storage.device, copy=True)
            for storage in self._storages
        ]

    def restored(self) -> list[Tensor]:
        for storage, saved in zip(self._storages, self._saved, strict=True):
            if storage.nbytes() < saved.numel():
                storage.resize_(saved.numel())
            memory.as_bytes(storage)[: saved.numel()].copy_(saved)
        return list(self._tensors)

    def vacate(self) -> None:
        """Give their memory up until they are next restored."""
        for storage in self._storages:
            if storage.resizable():
                storage.resize_(0)
