"""What a measurement holds for: the device, the compilers, and settings that change meaning."""

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from operator import attrgetter
from typing import Any

import torch
from torch import device as Device

from tunesmith.devices import HOST, device_type, is_accelerator
from tunesmith.digest import digest

INTERPRETED = ", Triton interpreted"  # ends the model's name, so that such times stay apart
_MATMUL_PRECISIONS = {"tf32": "high", "bf16": "medium"}


@dataclass(frozen=True)
class Target:
    device: str
    model: str
    torch: str
    triton: str | None
    threads: int | None
    matmul_precision: str
    convolution_tf32: bool
    deterministic: bool
    switches: str  # those of its device type's that are on

    @classmethod
    def current(cls, device: str, index: int | None = None) -> "Target":
        kind, backends = device_type(device), torch.backends
        matmul = attrgetter(kind.matmul_settings)(backends).fp32_precision
        model = kind.model(index)
        interpreted = os.environ.get("TRITON_INTERPRET") == "1"
        return cls(
            device=device,
            model=model + INTERPRETED if interpreted else model,
            torch=str(torch.__version__),
            triton=_triton_version() if kind.runs_triton else None,
            threads=None if is_accelerator(device) else torch.get_num_threads(),
            matmul_precision=_MATMUL_PRECISIONS.get(matmul, "highest"),
            convolution_tf32=kind.convolution_tf32(),
            deterministic=torch.are_deterministic_algorithms_enabled(),
            switches=" ".join(name for name in kind.switches if attrgetter(name)(backends)),
        )

    @classmethod
    def among(cls, devices: Iterable[Device]) -> "Target":
        """For work whose tensors lie on these: that of its first accelerator, or the CPU's."""
        device = next((each for each in devices if is_accelerator(each.type)), Device(HOST))
        return cls.current(device.type, device.index)

    @property
    def key(self) -> str:
        return digest(self.to_json())

    @property
    def kind(self) -> tuple[str, str]:
        """Targets of one kind can share devices."""
        return self.device, self.model

    @property
    def environment(self) -> dict[str, str]:
        return {"TRITON_INTERPRET": str(int(self.model.endswith(INTERPRETED)))}

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def differences(self, other: dict[str, Any]) -> list[str]:
        return [
            f"{name.replace('_', ' ')} {other.get(name)}, here {value}"
            for name, value in self.to_json().items()
            if other.get(name) != value
        ]

    def activate(self) -> None:
        """Give this process the target's settings, and refuse if it is another kind of machine."""
        if self.threads and self.threads != torch.get_num_threads():
            torch.set_num_threads(self.threads)
        torch.set_float32_matmul_precision(self.matmul_precision)
        device_type(self.device).set_convolution_tf32(self.convolution_tf32)
        for name in device_type(self.device).switches:
            owner, _, switch = name.rpartition(".")
            setattr(attrgetter(owner)(torch.backends), switch, name in self.switches.split())
        torch.use_deterministic_algorithms(self.deterministic, warn_only=True)
        if mismatch := Target.current(self.device).differences(self.to_json()):
            raise RuntimeError(f"this worker is not the target: it needs {'; '.join(mismatch)}")


def one_of_each_kind(targets: Iterable[Target]) -> list[Target]:
    """That with the most threads. GPUs first: a program that uses one does little on its CPU."""
    ordered = sorted(targets, key=lambda each: (not is_accelerator(each.device), each.threads or 0))
    return list({target.kind: target for target in ordered}.values())


def _triton_version() -> str:
    import triton

    return str(triton.__version__)
