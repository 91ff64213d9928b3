"""A suite with every kind of provider, sound and not."""

import os
import signal
import time

import torch

import tunesmith


def product(a, b):
    return (a.float() @ b).tanh()


def matrices(rows):
    return torch.randn(rows, 16) / 4, torch.randn(16, 8)


def raises(a, b):
    raise ValueError("no <b>luck</b>")


def crashes(a, b):
    os.kill(os.getpid(), signal.SIGSEGV)


class _Steep(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, gradient: 2 * gradient)


def wrong_gradient(a, b):
    return _Steep.apply(product(a, b))


def rounds_otherwise(a, b):
    return product(a, b) * (1 + 1e-5)


def fails_when_timed(a, b, calls=[]):  # noqa: B006
    calls.append(None)
    if torch.equal(a, TIMED_ON) and len(calls) > 40:
        raise ValueError("worn out")
    return product(a, b)


torch.manual_seed(0)
TIMED_ON = matrices(32)[0]

tunesmith.benchmark(
    product,
    matrices,
    grid={"rows": [32]},
    providers=["eager", raises, wrong_gradient, rounds_otherwise],
    directions=["forward", "backward"],
)
tunesmith.benchmark(
    product,
    matrices,
    grid={"rows": [32]},
    providers=[crashes, fails_when_timed, "eager"],
    name="faults",
)


layer = torch.nn.Linear(16, 300)


def wrong_for_the_weight(x):
    return torch.nn.functional.linear(x, _Steep.apply(layer.weight), layer.bias)


tunesmith.benchmark(
    layer,
    lambda: torch.randn(4, 16),
    providers=["eager", wrong_for_the_weight],
    directions=["backward"],
    name="layer",
)


@tunesmith.rule(torch.ops.aten.cumsum)
def only_the_last(x, dim, dtype=None):
    return x.sum(dim, keepdim=True).expand(x.shape).contiguous()


def running_sum(x):
    return x.cumsum(0)


tunesmith.benchmark(
    running_sum,
    lambda size: torch.randn(size),
    grid={"size": [64, 65]},
    providers=["default", "max-autotune", "tuned"],
)


def doubles_in_place(x):
    assert x.abs().max() < 100
    return x.mul_(2)


tunesmith.benchmark(
    lambda x: x * 2, lambda: torch.randn(8), providers=[doubles_in_place, "eager"], name="double"
)
tunesmith.benchmark(torch.rand_like, lambda: torch.ones(8), providers=["eager"])
tunesmith.benchmark(torch.neg, lambda: 1 / 0, providers=["eager"], name="no_inputs")
tunesmith.benchmark(
    torch.ops.aten.embedding, providers={"indexing": lambda weight, indices: weight[indices]}
)
tunesmith.benchmark(
    torch.neg,
    lambda: torch.ones(8),
    providers={"hangs": lambda x: time.sleep(600), "eager": "eager"},
    name="patience",
)
