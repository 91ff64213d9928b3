"""Carrying compiled Triton kernels from one node's cache to another's."""

import io
import json
import time
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from tunesmith.compiler import cubin
from tunesmith.devices import device_type
from tunesmith.digest import digest
from tunesmith.workers.protocol import Build

_GROUP = "__grp__"  # starts the name of the file that lists an entry's others, by absolute path
_NEEDED = (".json", ".cubin")  # to launch; the stages between are ten times as large
_FRESH_SECONDS = 1.0  # an entry that is older was not made by the compile that has just ended
# What a launch takes from the metadata, and so can differ where the machine code does not.
_LAUNCH_SETTINGS = (
    "num_warps",
    "num_ctas",
    "cluster_dims",
    "shared",
    "launch_cooperative_grid",
    "launch_pdl",
    "global_scratch_size",
    "tensordesc_meta",
)


def warm_up(device: str) -> None:
    """Do what every process's first compile would, without touching a GPU."""
    if device_type(device).runs_triton:
        from triton.runtime.cache import triton_key

        triton_key()  # hashes the whole compiler


def to_build(compiled: Sequence[Any], *launch: object) -> Build:
    """The cache entries of these compiled kernels, whether they were made now or found.

    `launch` is plain data for all else that tells two programs apart, such as what decides the
    grid. Only a lone kernel has a `binary`.
    """
    entries = {kernel.hash: files for kernel in compiled if (files := _entry(kernel.hash))}
    if not entries:
        return Build()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for key, files in entries.items():
            for path in files.values():
                archive.writestr(f"{key}/{path.name}", path.read_bytes())
    newest = max(files[".json"].stat().st_mtime for files in entries.values())
    from_cache = time.time() - newest > _FRESH_SECONDS
    if len(compiled) > 1:
        return Build(packed.getvalue(), from_cache=from_cache)
    (files,) = entries.values()
    metadata, code = json.loads(files[".json"].read_bytes()), files[".cubin"].read_bytes()
    settings = [metadata.get(name) for name in _LAUNCH_SETTINGS]
    machine_code = cubin.machine_code(code)
    return Build(
        packed.getvalue(),
        machine_code and digest(machine_code, settings, launch),
        {"shared_bytes": metadata["shared"], **cubin.resources(code)},
        from_cache,
    )


def install(artifact: bytes) -> None:
    """Put a build where this process's next `triton.compile` looks, if it is not there yet."""
    if not artifact:
        return
    from triton.runtime.cache import get_cache_manager

    with zipfile.ZipFile(io.BytesIO(artifact)) as archive:
        paths = [Path(name) for name in archive.namelist()]
        for metadata in (path for path in paths if path.suffix == ".json"):
            cache = get_cache_manager(metadata.parent.name)
            if metadata.name not in (cache.get_group(metadata.name) or {}):
                files = (path for path in paths if path.parent == metadata.parent)
                group = {path.name: cache.put(archive.read(str(path)), path.name) for path in files}
                cache.put_group(metadata.name, group)


@contextmanager
def refusing_shared_memory_over(limit: int) -> Iterator[None]:
    """Inside, a kernel that could not be launched fails before LLVM and ptxas, the costly part."""
    from triton.backends.nvidia.compiler import llvm
    from triton.runtime.errors import OutOfResources

    to_module = llvm.to_module

    def checked(module: Any, *args: Any) -> Any:
        if (needed := module.get_int_attr("ttg.shared") or 0) > limit:
            raise OutOfResources(needed, limit, "shared memory")
        return to_module(module, *args)

    with mock.patch.object(llvm, "to_module", checked):
        yield


def _entry(key: str) -> dict[str, Path] | None:
    """Its files by suffix. None for another back end, or a cache that is not a folder."""
    from triton.runtime.cache import get_cache_manager

    folder = getattr(get_cache_manager(key), "cache_dir", None)
    files = {
        path.suffix: path
        for path in (Path(folder).iterdir() if folder else ())
        if path.suffix in _NEEDED and not path.name.startswith(_GROUP)
    }
    return files if len(files) == len(_NEEDED) else None
