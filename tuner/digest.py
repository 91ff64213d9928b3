"""The one way to turn plain data into a key."""

import hashlib
import json


def digest(*data: object) -> str:
    """128 bits that depend on the data alone, not on the process or on the order of dict keys."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:32]
