"""What a measurement holds for: the device, the compilers, and settings that change meaning."""

import functools
import os
import platform
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from torch import device as Device

from tunesmith.digest import digest

DEVICES = ("cpu", "cuda")
INTERPRETED = ", Triton interpreted"  # ends the model's name, so that such times stay apart
_MATMUL_PRECISIONS = {"tf32": "high", "bf16": "medium"}
# Under torch.backends. They change which library kernels stock calls, or how those round.
_SWITCHES = {
    "cpu": ["mkldnn.enabled"],
    "cuda": [
        "cudnn.enabled",
        "cudnn.benchmark",
        "cudnn.deterministic",
        "cuda.matmul.allow_fp16_reduced_precision_reduction",
        "cuda.matmul.allow_bf16_reduced_precision_reduction",
    ],
}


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
    switches: str  # those of _SWITCHES that are on

    @classmethod
    def current(cls, device: str, index: int | None = None) -> "Target":
        cuda = device == "cuda"
        backends: Any = torch.backends
        matmul = (backends.cuda if cuda else backends.mkldnn).matmul.fp32_precision
        model = torch.cuda.get_device_name(index) if cuda else _cpu_model()
        interpreted = os.environ.get("TRITON_INTERPRET") == "1"
        return cls(
            device=device,
            model=model + INTERPRETED if interpreted else model,
            torch=str(torch.__version__),
            triton=_triton_version() if cuda else None,
            threads=None if cuda else torch.get_num_threads(),
            matmul_precision=_MATMUL_PRECISIONS.get(matmul, "highest"),
            convolution_tf32=cuda and backends.cudnn.conv.fp32_precision == "tf32",
            deterministic=torch.are_deterministic_algorithms_enabled(),
            switches=" ".join(name for name in _SWITCHES[device] if attrgetter(name)(backends)),
        )

    @classmethod
    def among(cls, devices: Iterable[Device]) -> "Target":
        """For work whose tensors lie on these: that of its first accelerator, or the CPU's."""
        known = (each for each in devices if each.type in DEVICES and each.type != "cpu")
        device = next(known, Device("cpu"))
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
        if self.device == "cuda":
            torch.backends.cudnn.allow_tf32 = self.convolution_tf32
        for name in _SWITCHES[self.device]:
            owner, _, switch = name.rpartition(".")
            setattr(attrgetter(owner)(torch.backends), switch, name in self.switches.split())
        torch.use_deterministic_algorithms(self.deterministic, warn_only=True)
        if mismatch := Target.current(self.device).differences(self.to_json()):
            raise RuntimeError(f"this worker is not the target: it needs {'; '.join(mismatch)}")


def one_of_each_kind(targets: Iterable[Target]) -> list[Target]:
    """That with the most threads. GPUs first: a program that uses one does little on its CPU."""
    ordered = sorted(targets, key=lambda target: (target.device != "cuda", target.threads or 0))
    return list({target.kind: target for target in ordered}.values())


def _triton_version() -> str:
    import triton

    return str(triton.__version__)


@functools.cache
def _cpu_model() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    name = named[1] if named else platform.machine()
    return f"{name} ({torch.backends.cpu.get_cpu_capability()})"
