"""Cases for products, convolutions, pooling and upsampling."""

import random
from collections.abc import Iterator

from tunesmith.contract.case import Case


def cases(chance: random.Random) -> Iterator[Case]:
    """In float32. The suite varies their types, layouts and values, but not their sizes."""
    yield from ()
