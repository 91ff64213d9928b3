"""Putting a snapshot in its place, whole or not at all."""

import os
import tempfile
from pathlib import Path

from tunesmith.errors import TunesmithError
from tunesmith.exchange.receipt import Receipt
from tunesmith.report.units import counted
from tunesmith.storage import location, snapshots, sqlite
from tunesmith.storage.database import Database

_READ_ONLY = 0o444


def export_snapshot(database: Database, path: Path | None, *, force: bool) -> Receipt:
    if path is None or location.is_meant_as_url(str(path)):
        raise TunesmithError("Name a file for the snapshot: `tunesmith export plans.snapshot`.", 2)
    real = Path(os.path.realpath(path))
    if os.path.exists(real) and not (real.is_file() and sqlite.is_snapshot(real)):
        raise TunesmithError(f"{path} exists, and is no snapshot. Name another file.")
    if os.path.exists(real) and not force:
        raise TunesmithError(f"{path} exists. Give --force to replace it, or name another file.")
    try:
        real.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".tunesmith-", dir=real.parent) as folder:
            plans = snapshots.write(database, draft := Path(folder, "snapshot"))
            draft.chmod(draft.stat().st_mode & _READ_ONLY)
            draft.replace(real)
    except OSError as error:
        raise TunesmithError(f"{path} cannot be written: {error.strerror}.") from None
    size = f"{real.stat().st_size >> 10:,} KiB"
    return Receipt(f"Wrote {counted(plans, 'plan')} to {path} ({size}).", [path])
