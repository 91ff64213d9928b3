"""A stored target, and whether this job can be it."""

from dataclasses import fields, replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

from tunesmith.devices import DEVICES, device_type, is_accelerator
from tunesmith.pending.errors import NotHere
from tunesmith.target import INTERPRETED, Target

_MOST_THREADS = 1024


def stored_target(description: Any) -> Target:
    """Raises ValueError if it is malformed."""
    kinds: dict[str, Any] = {field.name: field.type for field in fields(Target)}
    is_whole = isinstance(description, dict) and description.keys() == kinds.keys()
    if is_whole and all(isinstance(description[name], kind) for name, kind in kinds.items()):
        target = Target(**description)
        if target.device in DEVICES and 0 <= (target.threads or 0) <= _MOST_THREADS:
            return target
    raise ValueError("its target is malformed")


def upgraded(target: Target) -> Target:
    """The same device and settings, under the compilers that are installed here."""
    triton = import_module("triton").__version__ if target.triton and find_spec("triton") else None
    return replace(target, torch=str(torch.__version__), triton=triton)


def require_possible(target: Target, *, is_local: bool) -> None:
    """Raises NotHere. A GPU's model, and a cluster's, are left for the workers to tell."""
    here = upgraded(target)
    if is_local and not is_accelerator(target.device):
        model = device_type(target.device).model(None)
        here = replace(here, model=model + INTERPRETED * target.model.endswith(INTERPRETED))
    if differences := here.differences(target.to_json()):
        raise NotHere(f"it is for another target: {'; '.join(differences)}")
    if is_local and not device_type(target.device).count():
        raise NotHere(f"it is for another target: model {target.model}, and there is no GPU here")
