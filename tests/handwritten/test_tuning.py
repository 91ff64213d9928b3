"""From capture to lookup with real workers, under Triton's interpreter.

There a launch takes a time for each program, so the largest right block wins.
"""

import asyncio
import threading

import pytest
import torch
import triton.language as tl

import tunesmith
from tests.handwritten.kernels import (
    captured,
    config,
    double,
    doubled,
    interpreted,
    listed,
    over,
    wrong_at,
)
from tests.support import services_for
from tunesmith.coordinator.handwritten import tune_kernels
from tunesmith.coordinator.kernel_confirm import Confirmation
from tunesmith.coordinator.kernel_subject import untuned_kernels
from tunesmith.handwritten.starts import add_starts
from tunesmith.report.kernels import kernel_reports
from tunesmith.revoking.configs import revoke_kernel
from tunesmith.storage.database import Database


@pytest.fixture
def tune(db, pool, run):
    def tune(program, widen=False, tune_kernels=tune_kernels):
        workload, services = captured(program, widen), services_for(db, pool)
        database = services.journal.database
        if subjects := untuned_kernels(workload, database):
            run(tune_kernels(subjects, services))
        tune.trials = services.progress.trials
        return {report.name: report.sites for report in kernel_reports(database, workload.kernels)}

    return tune


def block_used(kernel, n):
    x, y = doubled(kernel, n)
    assert torch.equal(y, 2 * x)
    return kernel.best_config.kwargs["BLOCK"]


def test_the_majority_outvotes_a_fast_baseline_and_a_winner_can_be_revoked(tune, db):
    def fresh():
        return listed(wrong_at([64]), [64, 16, 32])

    ((site,),) = tune(lambda: doubled(fresh(), 64)).values()
    wrong = {each.variant: each.reason for each in site.rejected if each.status == "wrong"}
    assert "differs" in wrong[str(config(64))]
    tune(lambda: doubled(fresh(), 64))
    assert tune.trials == 0
    tunesmith.enable(db)
    assert block_used(kernel := fresh(), 64) in (16, 32)
    assert kernel._do_bench.count == 0

    tunesmith.disable()
    (revoked,) = revoke_kernel(Database(db, writable=True), "off_by_one")
    assert revoked.revoked == site.choice
    ((again,),) = tune(lambda: doubled(fresh(), 64)).values()
    assert again.hit
    assert again.choice != site.choice


def test_a_cancelled_job_publishes_what_it_has_confirmed(tune, db, monkeypatch):
    confirm = Confirmation.run

    async def cancelled_after_one(self, *arguments):
        if self.subject.site.point == (32,):
            await confirm(self, *arguments)
            job.cancel()
        await asyncio.Event().wait()

    async def tune_as_job(*arguments):
        nonlocal job
        job = asyncio.current_task()
        await tune_kernels(*arguments)

    def program():
        return [doubled(kernel, n) for n in (32, 64)]

    job, kernel = None, listed(double, [64])
    monkeypatch.setattr(Confirmation, "run", cancelled_after_one)
    with pytest.raises(asyncio.CancelledError):
        tune(program, tune_kernels=tune_as_job)
    (report,) = kernel_reports(Database(db), captured(program).kernels)
    assert [site.hit for site in report.sites] == [True, False]


def partial_sums(x, y, n, BLOCK: tl.constexpr):
    tl.store(y + tl.program_id(0), tl.load(x + tl.program_id(0) * BLOCK))


def test_each_kernel_that_cannot_be_tuned_is_named_and_the_others_are_tuned(tune):
    def program():
        # Its block size is part of its meaning.
        listed(partial_sums, [16, 32])[over(32)](torch.randn(32), torch.empty(2), 32)
        wrong = tunesmith.autotune({"BLOCK": [32, 64]}, reference=lambda x: 3 * x)
        doubled(wrong(interpreted(wrong_at([]))), 32)
        doubled(tunesmith.autotune({"BLOCK": [16], "TILE": [1]})(interpreted(unknown_axis)), 32)
        empty = tunesmith.autotune({"BLOCK": [64]}, constraints=lambda BLOCK, n: n > BLOCK, key="n")
        doubled(empty(interpreted(empty_space)), 32)
        lock = threading.Lock()
        doubled(listed(holds_a_lock, [32, 64], pre_hook=lambda _: lock.locked()), 32)
        doubled(listed(double, [32]), 32)

    sites = {name: site for name, (site,) in tune(program).items()}
    assert [name for name, site in sites.items() if site.hit] == ["double"]
    assert "no majority of its 2 configurations" in sites["partial_sums"].note
    assert "disagrees with its reference: y differs" in sites["off_by_one"].note
    assert "unknown axis 'TILE'" in sites["unknown_axis"].note
    assert "empty under its constraints at n=32" in sites["empty_space"].note
    assert "workers cannot rebuild it" in sites["holds_a_lock"].note


def unknown_axis(x, y, n, BLOCK: tl.constexpr):
    tl.store(y, tl.load(x))


def empty_space(x, y, n, BLOCK: tl.constexpr):
    tl.store(y, tl.load(x))


def holds_a_lock(x, y, n, BLOCK: tl.constexpr):
    tl.store(y, tl.load(x))


def no_mask(x, y, n, size, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, 2 * tl.load(x + i))


def test_widening_finds_a_larger_block_and_keeps_it_to_the_sizes_that_it_was_checked_at(tune, db):
    def launch(kernel, size):
        x, y = torch.randn(size), torch.empty(size)
        kernel[over(size)](x, y, 1, size)
        return kernel.best_config.kwargs["BLOCK"]

    # Or the search, which expects a GPU's times, may stop short of them.
    add_starts(Database(db, writable=True), "no_mask", [({}, {"BLOCK": b}) for b in (32, 64)])
    ((site,),) = tune(lambda: launch(listed(no_mask, [8, 16]), 96), widen=True).values()
    assert "BLOCK=32" in site.choice
    assert any("BLOCK=64" in r.variant and "outside the memory" in r.reason for r in site.rejected)
    tunesmith.enable(db)
    kernel = listed(no_mask, [8, 16])
    assert [launch(kernel, size) for size in (48, 96, 16, 96)] == [16, 32, 16, 32]
    assert kernel._do_bench.count == 0


def test_a_bucket_covers_the_sizes_between_those_that_were_tuned(tune, db):
    def fresh():
        fits = lambda point: point["BLOCK"] <= point["n"]  # noqa: E731
        space = {"BLOCK": [8, 32, 128]}
        decorate = tunesmith.autotune(
            space, constraints=fits, key=["n"], buckets=["n"], default={"BLOCK": 8}
        )
        return decorate(interpreted(double))

    tuned = fresh()
    for sizes in ([40], [40, 256]):  # as when a job is resumed
        tune(lambda sizes=sizes: [doubled(tuned, n) for n in sizes])
    tunesmith.enable(db)
    kernel = fresh()
    assert [block_used(kernel, n) for n in (40, 77, 200, 256, 1000)] == [32, 32, 32, 128, 8]

    tunesmith.disable()
    revoked = revoke_kernel(Database(db, writable=True), "double")
    assert [each.now for each in revoked] == ["config BLOCK=8"] * 2


def test_an_imported_configuration_is_tried(db):
    space = tunesmith.autotune({"BLOCK": [2**n for n in range(20)], "num_warps": [1, 2, 4, 8]})
    workload = captured(lambda: doubled(space(interpreted(double)), 8))
    database = Database(db, writable=True)
    add_starts(database, "double", [({}, {"BLOCK": 4, "UNKNOWN": 1}), ({}, {"BLOCK": 3})])
    (subject,) = untuned_kernels(workload, database)
    required = subject.task(subject.voters[0]).required
    assert [each.params for each in required[len(subject.voters) :]] == [
        {"BLOCK": 4, "num_warps": 2}
    ]
