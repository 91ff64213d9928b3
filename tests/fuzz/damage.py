"""Seeded damage to JSON. FUZZ_SEED and FUZZ_FACTOR give other cases, and more of them."""

import copy
import math
import os
import random

SEED, FACTOR = int(os.environ.get("FUZZ_SEED", 0)), int(os.environ.get("FUZZ_FACTOR", 1))
CODE = "__import__('os').environ.update(FUZZ_RAN='1')"
_ODD = [
    *(None, True, 0, -1, 1, 3, 2**31, 2**62, -(2**63), 10**400, 0.0, -1.5, 1e308),
    *(math.nan, math.inf, "", "stock", "aten", "\0", "\ud800", "\x1b[2J", "x" * 5000, CODE),
    *([], [[]], [None], [0], ["Add"], {}, {"": {}}, {"name": 1}, {"node": 0}, {"formula": 0}),
]


def has_code_run():
    return "FUZZ_RAN" in os.environ


def damaged(data, count, salt=0):
    """Copies of it, each with one or two parts replaced, moved, renamed or removed."""
    chance = random.Random(f"{SEED} {salt}")
    for _ in range(count * FACTOR):
        holder = [copy.deepcopy(data)]
        for _ in range(chance.choice([1, 1, 2])):
            _damage(holder, chance)
        yield holder[0]


def _damage(holder, chance):
    places = [*_places(holder)]
    (parent, key), (other, other_key) = chance.choices(places, k=2)
    how = chance.random() if parent is not holder else 1
    if how < 0.15:
        del parent[key]
    elif how < 0.3:
        parent[key] = copy.deepcopy(other[other_key])
    elif how < 0.4 and isinstance(parent, dict):
        parent[chance.choice([each for each in _ODD if isinstance(each, str)])] = parent.pop(key)
    elif how < 0.5 and isinstance(parent[key], str):
        at = chance.randint(0, len(parent[key]))
        inserted = chance.choice([".", "/", "__", "\0", "\ud800", CODE])
        parent[key] = parent[key][:at] + inserted + parent[key][at:]
    else:
        parent[key] = copy.deepcopy(chance.choice(_ODD))


def _places(parent):
    for key in parent if isinstance(parent, dict) else range(len(parent)):
        yield parent, key
        if isinstance(parent[key], list | dict):
            yield from _places(parent[key])
