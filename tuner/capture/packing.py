"""Pickling what was captured, so that it loads in a process without the program's modules."""

import copyreg
import io
import pickle
import pkgutil

import torch


def packed(value: object) -> bytes:
    file = io.BytesIO()
    pickler = pickle.Pickler(file)
    # Left alone, a memory format is found through the first module that has imported torch,
    # which is usually the script. Not in copyreg, as that would change torch's cache keys.
    pickler.dispatch_table = copyreg.dispatch_table | {
        torch.memory_format: lambda each: (pkgutil.resolve_name, (str(each),))
    }
    pickler.dump(value)
    return file.getvalue()
