"""Agreeing on a value with the other ranks of a job, without waiting for any of them."""

import os
from datetime import timedelta
from typing import Any

import torch

_PATIENCE = timedelta(seconds=10)


def shared_store() -> Any:
    """torchrun's, which is there from the start; or else the process group's; or None."""
    distributed: Any = torch.distributed
    if not distributed.is_available():
        return None
    given = os.environ
    if given.get("TORCHELASTIC_USE_AGENT_STORE") == "True" and given.get("WORLD_SIZE") != "1":
        store = distributed.TCPStore(
            given["MASTER_ADDR"], int(given["MASTER_PORT"]), is_master=False, timeout=_PATIENCE
        )
        return distributed.PrefixStore(given.get("TORCHELASTIC_RESTART_COUNT", ""), store)
    if distributed.is_initialized() and distributed.get_world_size() > 1:
        return distributed.distributed_c10d._get_default_store()
    return None


def first_proposed(store: Any, name: str, proposal: str) -> str:
    return str(store.compare_set(f"tunesmith/{name}", "", proposal).decode())
