"""Kernels for Triton's interpreter, and the steps that tests take with them.

They use no function of Triton's own library, which is interpreted only if a whole process is.
"""

import torch
import triton
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction as interpreted

from tunesmith.capture.call import capture_calls
from tunesmith.handwritten import stored
from tunesmith.handwritten.plan import Entry, KernelPlan
from tunesmith.space.ranges import SizeRange
from tunesmith.space.variant import Variant
from tunesmith.storage.database import Database
from tunesmith.storage.journal import Journal
from tunesmith.workers.checker import Checker
from tunesmith.workers.errors import TrialError


class Timings:
    """Stands for stock's benchmark, which needs a GPU. The first configuration wins."""

    def __init__(self):
        self.count = 0

    def __call__(self, call, quantiles):
        call()
        self.count += 1
        return [self.count] * 3


def listed(function, blocks, key=("n",), pre_hook=None, **more):
    configs = [triton.Config({"BLOCK": block}, pre_hook=pre_hook) for block in blocks]
    kernel = function if hasattr(function, "arg_names") else interpreted(function)
    return triton.autotune(configs, list(key), do_bench=Timings(), **more)(kernel)


def over(n):
    return lambda meta: (triton.cdiv(n, meta["BLOCK"]),)


def config(block, warps=4):
    return Variant.of("config", {"BLOCK": block, "num_warps": warps, "num_stages": 3})


def captured(program, widen=False):
    return capture_calls("test", program, widen=widen)


def publish(db, launches, *configs, target=None):
    site = launches[0].site
    entries = [
        Entry(
            each.site.sizes,
            SizeRange.at(each.site.point),
            each.site.constants,
            each.extents,
            configs=configs,
            seconds=(1.0,) * len(configs),
        )
        for each in launches
    ]
    plan = KernelPlan(site.key, site.dtypes, site.identity).with_entries(entries)
    record = stored.plan_record(site.plan_key, site.name, plan)
    Journal(Database(db, writable=True), "test").publish(target or site.target, record, [])


def objection(task, variant):
    checker = Checker(task.problem, task.problem.baseline.load(b"").checked, is_cramped=False)
    try:
        return checker.objection(task.candidate(variant).load(b"").checked)
    except TrialError as error:
        return error.reason


def doubled(kernel, n, **more):
    x, y = torch.randn(n), torch.empty(n)
    kernel[over(n)](x, y, n, **more)
    return x, y


def double(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, 2 * tl.load(x + i, i < n), i < n)


def accumulate(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(y + i, tl.load(x + i, i < n), i < n)


def wrong_at(wrong):
    def off_by_one(x, y, n, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        slip = tl.where(i == 5, 1.0, 0.0) * (BLOCK in WRONG)
        tl.store(y + i, 2 * tl.load(x + i, i < n) + slip, i < n)

    # The interpreter runs a kernel's text among its globals, without its closure.
    scope = {"tl": tl, "WRONG": tuple(wrong), "__name__": __name__}
    function = type(off_by_one)(off_by_one.__code__, scope)
    function.__annotations__ = off_by_one.__annotations__
    return function


WRONG = ()
