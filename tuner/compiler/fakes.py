"""Tensors that have a size, layout and device, but no memory."""

import functools
from typing import Any

from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv


def fake_mode() -> Any:
    """A new one for each trace, so that its guards are its own."""
    return FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)


shared_fake_mode = functools.cache(fake_mode)
