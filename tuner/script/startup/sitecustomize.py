"""Python imports this at start-up, in a script that tunesmith runs and in its subprocesses."""

import importlib.machinery
import importlib.util
import os
import sys


def _start() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    if importlib.util.find_spec("tunesmith"):  # the script may start some other Python
        from tunesmith.script.attach import attach

        attach()
    # The module of this name that we would otherwise hide.
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


_start()
