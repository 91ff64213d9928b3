"""A simulation of the Triton path with no GPU, for every process that has this folder on its path.

Inductor writes Triton for CPU tensors and Triton's interpreter runs it. Its times mean nothing,
except that fewer and larger blocks are much faster, which gives a search something to find.
"""

import os
import sys
from importlib.machinery import PathFinder

os.environ["TRITON_INTERPRET"] = "1"


class _PretendTritonHasADevice:
    @staticmethod
    def find_spec(name, path, target=None):
        if name != "torch.utils._triton":
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_patch(module):
            execute(module)
            module.has_triton = lambda *_, **__: True
            module.triton_hash_with_backend = lambda: "interpreter"

        spec.loader.exec_module = execute_and_patch
        return spec


sys.meta_path.insert(0, _PretendTritonHasADevice)
