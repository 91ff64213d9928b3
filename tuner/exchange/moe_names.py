"""Where vLLM and SGLang look for a layer's fused-MoE file."""

import re
from dataclasses import dataclass
from pathlib import Path

from tunesmith.errors import TunesmithError
from tunesmith.exchange.moe_table import EXPERTS, WIDTH

VLLM, SGLANG = "vllm", "sglang"
# The selectors that each loader can ask for, and how the name of their weights' type begins.
_QUANTISED = {
    VLLM: {"fp8_w8a8": "float8", "fp8_w8a16": "float8", "int8_w8a16": "int8"},
    SGLANG: {"fp8_w8a8": "float8", "int8_w8a8": "int8", "int8_w8a16": "int8"},
}
_NARROW = ("float8", "float4", "int8", "uint8")


@dataclass(frozen=True)
class Loader:
    """A library, and what its names say of quantisation that a kernel's types do not."""

    library: str
    dtype: str | None = None
    block_shape: tuple[int, int] | None = None
    per_channel: bool = False

    @classmethod
    def checked(
        cls, library: str, dtype: str | None, block_shape: str | None, per_channel: bool
    ) -> "Loader":
        if dtype not in (None, *_QUANTISED[library]):
            raise TunesmithError(
                f"For {library}, --dtype is one of {', '.join(_QUANTISED[library])}. "
                "Leave it out for a kernel that is not quantised.",
                2,
            )
        if (block_shape or per_channel) and not dtype:
            raise TunesmithError("--block-shape and --per-channel need --dtype.", 2)
        if block_shape is None:
            return cls(library, dtype, None, per_channel)
        if not (sides := re.fullmatch(r"\[?([1-9]\d{0,5})[,x] ?([1-9]\d{0,5})\]?", block_shape)):
            raise TunesmithError(f"--block-shape is two sizes, as 128,128, not {block_shape}.", 2)
        return cls(library, dtype, (int(sides[1]), int(sides[2])), per_channel)

    def objection(self, dtypes: frozenset[str], block_k: int) -> str | None:
        """To filing a kernel with tensors of these types under this loader's names."""
        if self.dtype is None:
            is_narrow = any(each.startswith(_NARROW) for each in dtypes)
            return "it has 8-bit tensors, so give --dtype" if is_narrow else None
        weights = _QUANTISED[self.library][self.dtype]
        if not any(each.startswith(weights) for each in dtypes):
            return f"it has no {weights} tensor, as --dtype {self.dtype} has"
        # vLLM shortens such a tile. SGLang would apply one block's scale to the next.
        if self.library == SGLANG and self.block_shape and self.block_shape[1] % block_k:
            return "its BLOCK_SIZE_K does not divide the K of --block-shape"
        return None

    def path(
        self, experts: int, width: int, device: str, dtypes: frozenset[str], triton: str
    ) -> Path:
        """Under the folder that the loader's environment variable names."""
        device = _plain(device)
        if self.library == VLLM and "H200" in device.split("_"):
            device = "NVIDIA_H200"
        parts = [f"E={experts}", f"N={width}", f"device_name={device}"]
        if dtype := self.dtype or (None if dtypes & {"float16", "bfloat16"} else "float32"):
            parts.append(f"dtype={dtype}")
        if self.block_shape:
            comma = "," if self.library == VLLM else ", "
            parts.append(f"block_shape=[{comma.join(map(str, self.block_shape))}]")
        if self.library == VLLM:
            return Path(",".join(parts) + ".json")
        if self.per_channel:
            parts.append("per_channel_quant=True")
        folder = f"triton_{_plain(triton).replace('.', '_')}"
        return Path("configs", folder, ",".join(parts) + ".json")


def sizes_in(name: str) -> dict[str, int]:
    """Empty, if the file was renamed."""
    found = re.match(r"E=([0-9]{1,9}),N=([0-9]{1,9})\b", name)
    return {EXPERTS: int(found[1]), WIDTH: int(found[2])} if found else {}


def _plain(text: str) -> str:
    return re.sub(r"[\s/\0]+", "_", text)
