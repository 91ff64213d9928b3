"""Inside a script's process: install the handler that its environment asks for.

torch is not imported until the script compiles, so what it sets up first still takes effect.
"""

import functools
import os
from typing import Any

from tunesmith.compiler import hook

MODE = "TUNESMITH_SCRIPT"  # LOOKUP, or a capture's patience in seconds and its folder
LOOKUP = "lookup"


def attach() -> None:
    mode = os.environ.get(MODE)
    if mode == LOOKUP:
        from tunesmith.api import enable

        enable()
    elif mode:
        hook.set_handler("capture", lambda compilation: _reporter(mode).recorder(compilation))


@functools.cache
def _reporter(mode: str) -> Any:
    from pathlib import Path

    from tunesmith.capture.folder import Reporter

    patience, _, folder = mode.partition(" ")
    return Reporter(Path(folder), float(patience))
