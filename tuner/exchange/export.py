"""`tunesmith export`: which options a format takes, and what writes it."""

from dataclasses import dataclass
from pathlib import Path

from tunesmith.errors import TunesmithError
from tunesmith.exchange import files
from tunesmith.exchange.moe_names import SGLANG, VLLM, Loader
from tunesmith.exchange.receipt import Receipt
from tunesmith.exchange.snapshot import export_snapshot
from tunesmith.storage.database import Database

_MOE_OPTIONS = ("kernel", "dtype", "block_shape", "per_channel", "force")
_OPTIONS = {
    "snapshot": ("force",),
    VLLM: _MOE_OPTIONS,
    SGLANG: _MOE_OPTIONS,
    "python": ("kernel", "force"),
    "landscape": ("run", "force"),
}


@dataclass(frozen=True)
class Request:
    format: str
    path: Path | None = None
    kernel: str | None = None
    dtype: str | None = None
    block_shape: str | None = None
    per_channel: bool = False
    run: int | None = None
    force: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value and name not in ("format", "path", *_OPTIONS[self.format]):
                option = name.replace("_", "-")
                raise TunesmithError(f"--format {self.format} takes no --{option}.", 2)


def exported(database: Database, request: Request) -> Receipt:
    writer = {
        "snapshot": _snapshot,
        VLLM: _moe,
        SGLANG: _moe,
        "python": _python,
        "landscape": _landscape,
    }
    return writer[request.format](database, request)


def _snapshot(database: Database, request: Request) -> Receipt:
    return export_snapshot(database, request.path, force=request.force)


def _moe(database: Database, request: Request) -> Receipt:
    loader = Loader.checked(request.format, request.dtype, request.block_shape, request.per_channel)
    from tunesmith.exchange.moe_export import export_moe
    from tunesmith.exchange.winners import winners

    found = winners(database, request.kernel)
    return export_moe(found, loader, request.path or Path(), force=request.force)


def _python(database: Database, request: Request) -> Receipt:
    from tunesmith.exchange.config_list import config_lists
    from tunesmith.exchange.winners import winners

    source, path = config_lists(winners(database, request.kernel)), request.path
    if path is None:
        return Receipt(source)
    return _written({path: f"{source}\n"}, request)


def _landscape(database: Database, request: Request) -> Receipt:
    from tunesmith.replay.export import landscapes_of

    folder, texts = request.path or Path(), landscapes_of(database, request.run)
    return _written({folder / name: text for name, text in texts.items()}, request)


def _written(texts: dict[Path, str], request: Request) -> Receipt:
    for path, text in texts.items():
        if files.is_database(path):
            raise TunesmithError(f"{path} is a database. Name another place.")
        if path.exists() and not request.force and not files.holds(path, text):
            raise TunesmithError(
                f"{path} exists. Give --force to replace it, or name another place."
            )
    for path, text in texts.items():
        files.write(path, text)
    return Receipt("\n".join(map(str, texts)), [*texts])
