"""The script that stands in for the user's: it launches stored kernels on made-up values."""

import json
import signal
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from tunesmith.devices import is_accelerator
from tunesmith.graph.spec import TensorSpec, storage_of
from tunesmith.handwritten.layout import Buffer, View
from tunesmith.pending import vetting
from tunesmith.pending.codec import decoded
from tunesmith.pending.errors import NeedsCapture, NotHere, refusing
from tunesmith.pending.kernels import FAULT, ORDER
from tunesmith.target import Target
from tunesmith.workers.errors import describe

_MOST_SECONDS = 300  # for one launch, with its import and its compile
_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")


@dataclass(frozen=True)
class StoredGrid:
    axes: tuple[str, ...]
    grids: Mapping[tuple[Any, ...], tuple[int, ...]]

    def __call__(self, meta: Mapping[str, Any]) -> tuple[int, ...]:
        from tunesmith.handwritten.configs import encoded

        return self.grids[tuple(encoded(meta[axis]) for axis in self.axes)]


def _kernel(data: Any) -> Any:
    from tunesmith.pending.launches import autotuner_in

    try:
        module = import_module(data["module"])
    except Exception as error:
        raise NotHere(f"its module cannot be imported here ({describe(error)})") from None
    if (autotuner := autotuner_in(vars(module).get(data["name"]))) is None:
        raise NotHere(f"{data['module']} has no autotuned kernel {data['name']!r:.80} here")
    return autotuner


def _tensors(data: Any, device: str, zeroed: list[str]) -> dict[str, torch.Tensor]:
    buffers = [Buffer(int(nbytes), int(offset) % 256) for nbytes, offset in data["buffers"]]
    views = [
        View(name, place, buffers[place].start + offset, decoded(spec))
        for name, (place, offset, spec) in data["tensors"].items()
    ]
    vetting.check_specs(view.spec for view in views)
    vetting.check_specs(TensorSpec(torch.uint8, device, (b.nbytes,), (1,)) for b in buffers)
    if not is_accelerator(device):
        vetting.require_memory(sum(buffer.nbytes for buffer in buffers))
    memory = [buffer.empty(device).zero_() for buffer in buffers]
    tensors = {view.argument: view.tensor(memory) for view in views}
    for name, tensor in tensors.items():
        if not tensor.is_floating_point():
            raise ValueError("it has a tensor of integers")
        if name not in zeroed:
            row = storage_of(tensor)
            row.copy_(torch.empty(len(row), device=device).uniform_(0.1, 0.9))
    return tensors


def _other(stored: Any) -> Any:
    from triton import language

    match stored:
        case {"triton": str(name)}:
            return language.dtype(name)
        case str() if not vetting.WORD.fullmatch(stored):
            raise ValueError("an argument is text that is not a plain word")
        case None | bool() | int() | float() | str() | {"float": _}:
            return decoded(stored)
    raise ValueError("an argument is malformed")


def _launch(data: Any, device: str) -> None:
    from tunesmith.pending import relaunch  # so that workers find the grid's class by its name

    autotuner = _kernel(data)
    named = {name: _other(value) for name, value in data["others"].items()}
    if not {*named, *data["tensors"]} <= {*autotuner.arg_names, *_OPTIONS}:
        raise ValueError("it has an argument that its kernel does not take")
    named |= _tensors(data, device, autotuner.reset_to_zero)
    grids = {tuple(point): tuple(map(int, grid)) for point, grid in data["grids"]}
    args = [named.pop(name) for name in autotuner.arg_names[: data["positional"]]]
    autotuner[relaunch.StoredGrid(tuple(data["axes"]), grids)](*args, **named)


def main(folder: Path) -> None:
    order = json.loads((folder / ORDER).read_text())
    target = Target(**order["target"])
    try:
        try:
            target.activate()
        except Exception as error:
            raise NotHere(f"a kernel needs its device where the job runs: {error}") from None
        torch.manual_seed(0)
        for data in order["launches"]:
            signal.alarm(_MOST_SECONDS)
            with refusing():
                _launch(data, target.device)
    except (NeedsCapture, NotHere) as why:
        (folder / FAULT).write_text(json.dumps([isinstance(why, NeedsCapture), str(why)]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
