"""Long lists in pieces, since a statement takes only so many values."""

from collections.abc import Iterable, Iterator
from itertools import batched

_SIZE = 500


def batches[T](items: Iterable[T]) -> Iterator[list[T]]:
    return map(list, batched(items, _SIZE))
