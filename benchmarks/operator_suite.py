"""Operator workloads as a suite, for operators.py to tune and then to time.

OPERATORS holds, as JSON, their file's `path`, their `names`, and whether they are `reduced`.
"""

import json
import os

from suites import DEVICE, PEERS, Suite

import tunesmith


def declare(path, names, reduced):
    suite = Suite(path, DEVICE)

    def inputs(name):
        return lambda: suite.make(name, reduced)

    for name in names:
        _, arguments = suite.make(name, reduced=False, on_meta=True)
        tunesmith.benchmark(
            lambda function, arguments: function(*arguments),
            inputs(name),
            providers=PEERS,
            directions=["backward" if any(a.requires_grad for a in arguments) else "forward"],
            name=name,
        )


declare(**json.loads(os.environ["OPERATORS"]))
