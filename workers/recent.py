"""A cache that stays the same size however long a run is."""

from collections import OrderedDict
from collections.abc import Hashable


class Recent[V]:
    """Forgets what was used longest ago, once the weights add up to more than `capacity`."""

    def __init__(self, capacity: int) -> None:
        self._room = capacity
        self._entries: OrderedDict[Hashable, tuple[V, int]] = OrderedDict()

    def get(self, key: Hashable) -> V | None:
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def put(self, key: Hashable, value: V, weight: int = 1) -> None:
        _, replaced = self._entries.pop(key, (None, 0))
        self._entries[key] = value, weight
        self._room += replaced - weight
        while self._room < 0 and len(self._entries) > 1:
            _, (_, freed) = self._entries.popitem(last=False)
            self._room += freed
