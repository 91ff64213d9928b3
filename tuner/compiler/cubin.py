"""Reading a cubin, which is an ELF file, with no GPU and no tool."""

import hashlib
import struct
from collections.abc import Iterator

_ELF_64 = b"\x7fELF\x02\x01"
_EXECUTED = (".text", ".nv.constant", ".nv.global.init")  # the rest is names and line numbers
_SIZED = 4  # the format of an attribute whose value follows it
_REGISTERS, _FRAME_BYTES = 0x2F, 0x11  # attributes of a function


def machine_code(cubin: bytes) -> str | None:
    """A digest of its instructions and constants. None if it cannot be read."""
    parts = [data for name, data in _sections(cubin) if name.startswith(_EXECUTED)]
    hashes = b"".join(hashlib.sha256(part).digest() for part in parts)
    return hashlib.sha256(hashes).hexdigest() if parts else None


def resources(cubin: bytes) -> dict[str, int]:
    """Registers and spilled words for each thread, as the driver would report them."""
    info = dict(_sections(cubin)).get(".nv.info", b"")
    most: dict[int, int] = {}
    at = 0
    while at + 4 <= len(info):
        form, attribute, size = struct.unpack_from("<BBH", info, at)
        if form == _SIZED and attribute in (_REGISTERS, _FRAME_BYTES):
            _, value = struct.unpack_from("<II", info, at + 4)
            most[attribute] = max(value, most.get(attribute, 0))
        at += 4 + (size if form == _SIZED else 0)
    if _REGISTERS not in most:
        return {}
    return {"registers": most[_REGISTERS], "spills": most.get(_FRAME_BYTES, 0) // 4}


def _sections(cubin: bytes) -> Iterator[tuple[str, bytes]]:
    if not cubin.startswith(_ELF_64):
        return
    table, step, count, of_names = struct.unpack_from("<Q10xHHH", cubin, 0x28)
    headers = [struct.unpack_from("<I20xQQ", cubin, table + i * step) for i in range(count)]
    for name_offset, start, size in headers:
        name_start = headers[of_names][1] + name_offset
        yield cubin[name_start : cubin.index(0, name_start)].decode(), cubin[start : start + size]
