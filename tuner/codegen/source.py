"""A generated kernel's source: what identifies it, and how a launch is pinned in it."""

import ast
import base64
import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tunesmith.compiler.kernels import NAME
from tunesmith.digest import digest
from tunesmith.space.variant import KERNEL, Value

KEY_PREFIX = f"{KERNEL}/"
_MARK = "tunesmith_source"
_HEURISTICS = (
    "pointwise",
    "reduction",
    "persistent_reduction",
    "cooperative_reduction",
    "split_scan",
)
_GRIDS = (
    "Grid1D",
    "Grid2D",
    "Grid2DWithYZOverflow",
    "Grid3D",
    "CooperativeReductionGrid",
    "MixOrderReductionGrid",
    "SplitScanGrid",
)
# Kernels whose blocks are tied to each other, to code on the host or to a dot, and so are not free.
_TIED = (
    "persistent_reduction",
    "host_tma_descriptor_args",
    "native_matmul",
    "strict_reduction_rblock",
)


@dataclass(frozen=True)
class KernelSource:
    text: str

    @classmethod
    def if_tunable(cls, text: str) -> "KernelSource | None":
        """None unless it is one pointwise, reduction or scan kernel."""
        source = cls(textwrap.dedent(text))
        if not any(f"@triton_heuristics.{name}(" in text for name in _HEURISTICS):
            return None
        settings = source.metadata | source._entries("triton_meta")
        is_free = not any(settings.get(name) for name in _TIED)
        return source if is_free and settings.get("grid_type") in _GRIDS else None

    @classmethod
    def from_mark(cls, metadata: Mapping[str, Any]) -> "KernelSource | None":
        return cls(base64.b64decode(metadata[_MARK]).decode()) if _MARK in metadata else None

    @cached_property
    def key(self) -> str:
        """Covers the code and its specialisation, but no name, path or device number."""
        functions = [
            [ast.unparse(part) for part in (function.args, *function.body)]
            for function in self._functions.values()
        ]
        specialisation = {
            name: ast.unparse(value)
            for name, value in self._nodes("triton_meta").items()
            if name != "device"
        }
        grid = [
            self.metadata[name] for name in ("grid_type", "RSPLIT_SIZE") if name in self.metadata
        ]
        return KEY_PREFIX + digest(functions, specialisation, self.size_hints, *grid)

    @property
    def shape_key(self) -> str:
        """Tells the kernels of one structure apart, and holds where their arguments differ."""
        return KEY_PREFIX + digest(self._blocks, self.size_hints)

    @property
    def family(self) -> str:
        """Equal for kernels of one kind that call the same functions, whatever their sizes."""
        calls = [node.func for node in ast.walk(self._kernel) if isinstance(node, ast.Call)]
        return KEY_PREFIX + digest(self._blocks, sorted(set(map(ast.unparse, calls))))

    @property
    def _blocks(self) -> list[str]:
        return [name for name in self.parameters if name.isupper()]

    @property
    def fixed_rows(self) -> int | None:
        found = re.search(r"^\s+xnumel = (\d+)$", self.text, re.MULTILINE)
        return int(found[1]) if found else None

    @property
    def is_split_scan(self) -> bool:
        return self.metadata.get("grid_type") == "SplitScanGrid"

    @property
    def processors(self) -> int:
        """Of the device that it was generated for."""
        device = self._nodes("triton_meta")["device"]
        assert isinstance(device, ast.Call)
        (count,) = (each.value for each in device.keywords if each.arg == "multi_processor_count")
        return int(ast.literal_eval(count))

    @property
    def parameters(self) -> list[str]:
        return [argument.arg for argument in self._kernel.args.args]

    @cached_property
    def size_hints(self) -> dict[str, int]:
        """Each dimension's size, rounded up to a power of two, by its prefix."""
        return self._entries("size_hints")

    @cached_property
    def metadata(self) -> dict[str, Any]:
        return self._entries("inductor_meta")

    @property
    def least_elements_per_thread(self) -> int:
        given = self._keywords.get("min_elem_per_thread")
        return int(ast.literal_eval(given)) if given else 0

    def pinned(self, launch: Mapping[str, Value]) -> str:
        """With this one configuration, so that Inductor neither picks nor times any."""
        triton_meta = ast.unparse(self._keywords["triton_meta"])
        return self._decorated(
            f"triton_heuristics.fixed_config(config={dict(launch, num_stages=1)!r}, "
            f"filename=__file__, triton_meta={triton_meta}, "
            f"inductor_meta={self._metadata_with(coordinate_descent_tuning=False)})"
        )

    def marking(self, edited: str) -> str:
        """An edited form of it, which carries this text to where it is launched."""
        # Encoded, since Inductor fills in blanks anywhere in a source, and then quotes it.
        mark = {_MARK: base64.b64encode(self.text.encode()).decode()}
        source = KernelSource(textwrap.dedent(edited))
        keywords = {name: ast.unparse(value) for name, value in source._keywords.items()}
        keywords["inductor_meta"] = source._metadata_with(**mark)
        listed = ", ".join(f"{name}={value}" for name, value in keywords.items())
        return source._decorated(f"{ast.unparse(source._decorator.func)}({listed})")

    def _metadata_with(self, **more: object) -> str:
        entries = {name: ast.unparse(node) for name, node in self._nodes("inductor_meta").items()}
        entries |= {name: repr(value) for name, value in more.items()}
        return "{" + ", ".join(f"{name!r}: {value}" for name, value in entries.items()) + "}"

    def _decorated(self, decorator: str) -> str:
        lines = self.text.split("\n")
        lines[self._decorator.lineno - 1 : self._decorator.end_lineno] = [f"@{decorator}"]
        return "\n".join(lines)

    @cached_property
    def _functions(self) -> dict[str, ast.FunctionDef]:
        """The kernel and its helpers."""
        nodes = ast.parse(self.text).body
        return {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}

    @property
    def _kernel(self) -> ast.FunctionDef:
        return self._functions[NAME]

    @property
    def _decorator(self) -> ast.Call:
        decorator = self._kernel.decorator_list[0]
        assert isinstance(decorator, ast.Call)
        return decorator

    @property
    def _keywords(self) -> dict[str, ast.expr]:
        return {str(keyword.arg): keyword.value for keyword in self._decorator.keywords}

    def _nodes(self, keyword: str) -> dict[str, ast.expr]:
        given = self._keywords[keyword]
        assert isinstance(given, ast.Dict)
        return {ast.literal_eval(k): v for k, v in zip(given.keys, given.values, strict=True) if k}

    def _entries(self, keyword: str) -> dict[str, Any]:
        """Those entries of a dict argument that are literals. Nothing is executed."""
        entries = {}
        for name, node in self._nodes(keyword).items():
            try:
                entries[name] = ast.literal_eval(node)
            except ValueError:
                continue
        return entries
