"""Stored configurations reaching a kernel's launches, and what happens where none can."""

import copy
import logging
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import tunesmith
from tests.handwritten import kernels
from tests.handwritten.kernels import (
    Timings,
    accumulate,
    captured,
    config,
    double,
    doubled,
    interpreted,
    listed,
    over,
)
from tunesmith.handwritten.kernel import Kernel
from tunesmith.handwritten.plan import Entry, KernelPlan
from tunesmith.report.kernels import kernel_reports
from tunesmith.space.ranges import SizeRange
from tunesmith.storage import queries
from tunesmith.storage.database import Database

BLOCKS = [16, 32, 64]


def publish(db, program, *configs, **more):
    kernels.publish(db, captured(program).kernels, *configs, **more)


def why(db, program):
    (report,) = kernel_reports(Database(db), captured(program).kernels)
    assert not report.hit
    return report.sites[0].note


def test_a_hit_times_nothing_and_keeps_hooks_subclasses_and_best_config(db):
    calls = []

    class Counting(triton.runtime.Autotuner):
        def run(self, *args, **kwargs):
            calls.append("run")
            return super().run(*args, **kwargs)

    def fresh():
        hook = lambda arguments: calls.append(arguments["num_warps"])  # noqa: E731
        configs = [triton.Config({"BLOCK": block}, pre_hook=hook) for block in BLOCKS]
        kernel = interpreted(double)
        return Counting(kernel, kernel.arg_names, configs, ["n"], None, None, do_bench=Timings())

    publish(db, lambda: doubled(fresh(), 40), config(64, warps=8))
    calls.clear()
    tunesmith.enable(db)
    kernel = fresh()
    for _ in range(2):
        x, y = doubled(kernel, 40)
        assert torch.equal(y, 2 * x)
    assert calls == ["run", 8, "run", 8]
    assert (kernel.best_config.kwargs, kernel._do_bench.count) == ({"BLOCK": 64}, 0)


def test_disable_gives_the_choice_back_to_stock(db):
    kernel = listed(double, BLOCKS)
    publish(db, lambda: doubled(kernel, 40), config(64))
    tunesmith.enable(db)
    doubled(kernel, 40)
    assert [*kernel.cache.values()] == [kernel.configs[2]]
    tunesmith.disable()
    doubled(kernel, 40)
    assert (kernel.best_config.kwargs, kernel._do_bench.count) == ({"BLOCK": 16}, 3)


def test_a_program_that_reads_the_autotuners_own_records_runs_under_capture_and_lookup(db):
    def program():
        doubled(kernel, 40)
        assert [*kernel.cache.values()] == [kernel.best_config]
        assert (kernel.configs_timings, kernel.bench_time) == ({}, 0)

    kernel = listed(double, BLOCKS)
    publish(db, program, config(64))
    kernel = listed(double, BLOCKS)
    tunesmith.enable(db)
    program()


def test_a_far_size_is_stocks_and_is_recorded(db):
    publish(db, lambda: doubled(listed(double, BLOCKS), 40), config(64))
    tunesmith.enable(db)
    kernel = listed(double, BLOCKS)
    for _ in range(2):
        doubled(kernel, 200)
    assert (kernel.best_config.kwargs, kernel._do_bench.count) == ({"BLOCK": 16}, 3)
    deadline = time.monotonic() + 20
    while not (misses := queries.overview(Database(db))["misses"]) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert [(miss["label"], miss["sizes"]) for miss in misses] == [("double", [[200]])]
    assert "other sizes: 40" in why(db, lambda: doubled(kernel, 200))


def test_a_length_that_differs_on_every_call_needs_few_decisions_and_no_timing(db):
    def program(kernel, lengths):
        return [doubled(kernel, n) for n in lengths]

    tuned = listed(double, [256, 512])
    assert len(captured(lambda: program(tuned, range(100, 400, 3))).kernels) < 22
    publish(db, lambda: program(tuned, range(100, 400, 3)), config(512))
    tunesmith.enable(db)
    program(kernel := listed(double, [256, 512]), range(95, 405, 7))
    assert kernel._do_bench.count == 0


@pytest.mark.parametrize("kept", [BLOCKS, [64]])
def test_reset_to_zero_comes_before_a_keys_first_launch_as_in_stock(db, kept):
    def sums(kernel):
        y = torch.full([40], 5.0)
        for _ in range(2):
            kernel[over(40)](torch.ones(40), y, 40)
        return y

    def fresh():
        def prune(configs, *_, **__):
            return [each for each in configs if each.kwargs["BLOCK"] in kept]

        pruning = {"early_config_prune": prune}
        return listed(accumulate, BLOCKS, reset_to_zero=["y"], prune_configs_by=pruning)

    as_stock = sums(fresh())
    publish(db, lambda: torch.testing.assert_close(sums(fresh()), as_stock), config(64))
    tunesmith.enable(db)
    assert torch.equal(sums(fresh()), as_stock)


def flagged(x, y, n, FLAG: tl.constexpr, BLOCK: tl.constexpr):
    tl.store(y, tl.load(x))


def test_an_unlisted_configuration_serves_only_the_constants_that_it_was_checked_with(db):
    kernel = listed(flagged, BLOCKS)
    publish(db, lambda: doubled(kernel, 40, FLAG=0), config(32, warps=8), config(32))
    tunesmith.enable(db)
    warps = [doubled(kernel, 40, FLAG=flag) and kernel.best_config.num_warps for flag in (1, 0)]
    assert warps == [4, 8]


def test_the_runner_up_takes_over_where_the_winner_does_not_fit(db):
    def refuse(arguments):
        if arguments["BLOCK"] == 64:
            raise triton.OutOfResources(2, 1, "shared memory")

    kernel = listed(double, BLOCKS, pre_hook=refuse)
    publish(db, lambda: doubled(kernel, 40), config(64), config(32))
    tunesmith.enable(db)
    x, y = doubled(kernel, 40)
    assert torch.equal(y, 2 * x)
    assert (kernel.best_config.kwargs, kernel._do_bench.count) == ({"BLOCK": 32}, 0)


def test_a_compiler_fault_in_a_configuration_of_ours_falls_back_to_the_authors(db):
    def fail(arguments):
        if arguments["num_warps"] == 8:
            raise RuntimeError("a pass failed")

    kernel = listed(double, BLOCKS, pre_hook=fail)
    publish(db, lambda: doubled(kernel, 40), config(64, warps=8), config(32))
    tunesmith.enable(db)
    x, y = doubled(kernel, 40)
    assert torch.equal(y, 2 * x)
    assert kernel.best_config is kernel.configs[1]


def test_a_copy_of_an_autotuner_launches_its_own_kernel(db):
    kernel = listed(double, BLOCKS)
    publish(db, lambda: doubled(kernel, 40), config(64))
    tunesmith.enable(db)
    doubled(kernel, 40)
    other = copy.copy(kernel)
    other.fn = interpreted(accumulate)
    other[over(40)](torch.ones(40), y := torch.full([40], 2.0), 40)
    assert y.unique().tolist() == [3]


def test_arguments_that_do_not_fit_raise_as_in_stock(db):
    kernel = listed(double, BLOCKS)
    publish(db, lambda: doubled(kernel, 40), config(64))
    tunesmith.enable(db)
    doubled(kernel, 40)
    with pytest.raises(TypeError, match=r"multiple values .* 'x'"):
        doubled(kernel, 40, x=torch.ones(40))


def test_a_size_that_a_search_did_not_reach_is_still_served_from_nearby():
    reached = Entry({"n": 40}, SizeRange((40,), (60,)), "", "", None, (config(64),), (1.0,))
    cut_short = Entry({"n": 50}, SizeRange.at((50,)), "", "")
    for searched, served in ((None, True), ("listed", False)):
        plan = KernelPlan({}, {}, "", (reached, replace(cut_short, searched=searched)))
        assert (reached in plan.covering((50,), "")) == served


@pytest.mark.parametrize("stored_config", [config(64), config(24), config(32, warps=3)])
def test_what_the_author_prunes_or_never_offered_is_not_used(db, stored_config):
    def prune(configs, arguments, **_):
        return [each for each in configs if each.kwargs["BLOCK"] <= arguments["n"]]

    kernel = listed(double, BLOCKS, prune_configs_by={"early_config_prune": prune})
    publish(db, lambda: doubled(kernel, 40), stored_config)
    tunesmith.enable(db)
    doubled(kernel, 40)
    assert (kernel.best_config.kwargs, kernel._do_bench.count) == ({"BLOCK": 16}, 2)


def test_a_damaged_database_costs_one_warning(db, monkeypatch):
    db.write_bytes(b"not a database" * 100)
    warnings = []
    monkeypatch.setattr(logging.getLogger("tunesmith"), "warning", lambda *a: warnings.append(a))
    tunesmith.enable(db)
    for n in (40, 50):
        x, y = doubled(listed(double, BLOCKS), n)
        assert torch.equal(y, 2 * x)
    assert len(warnings) == 1


def test_a_decision_from_the_interpreter_or_for_another_list_is_not_applied(db):
    def program():
        doubled(listed(double, BLOCKS), 40)

    here = captured(program).kernels[0].site.target
    assert here.model.endswith("Triton interpreted")
    publish(db, program, config(64), target=replace(here, model="NVIDIA H100"))
    assert "another target: model NVIDIA H100" in why(db, program)
    assert "configurations have changed" in why(db, lambda: doubled(listed(double, [16, 64]), 40))


def test_a_library_that_passes_best_config_on_is_kept_to_its_list():
    def program(passes_on):
        doubled(kernel := listed(double, BLOCKS), 40)
        block = kernel.best_config.kwargs["BLOCK"]
        if passes_on:
            interpreted(double)[(1,)](torch.ones(4), torch.ones(4), 4, block)

    spaces = [captured(lambda p=p: program(p)).kernels[0].choices() for p in (False, True)]
    assert [len([*each.branch(widen=False)]) for each in spaces] == [9, 3]


def test_a_list_that_the_program_replaces_is_obeyed(db):
    kernel = listed(double, BLOCKS)
    publish(db, lambda: doubled(kernel, 40), config(64))
    tunesmith.enable(db)
    doubled(kernel, 40)
    kernel.configs = [triton.Config({"BLOCK": 8})]
    doubled(kernel, 40)
    assert kernel.best_config is kernel.configs[0]
    assert not kernel.cache


def test_a_widened_block_serves_only_the_grid_and_sizes_that_it_was_checked_with(db):
    def block(grid, length=64):
        kernel[grid](torch.ones(length), y=(y := torch.zeros(64)), n=64)
        assert y.unique().tolist() == [2]
        return kernel.best_config.kwargs["BLOCK"]

    kernel = listed(double, [32])
    publish(db, lambda: block(over(64)), config(16), config(32))
    tunesmith.enable(db)
    assert [block(over(64)), block(lambda _: (2,)), block(over(64), 80)] == [16, 32, 32]


def test_a_heuristics_constants_and_helpers_are_part_of_the_identity():
    def identity(limit, factor):
        def scaled(n):
            return n * factor

        flag = triton.heuristics({"FLAG": lambda given: scaled(given["n"]) > limit})
        kernel = listed(flag(interpreted(flagged)), BLOCKS)
        return captured(lambda: doubled(kernel, 8)).kernels[0].site.identity

    assert len({identity(1, 1), identity(1, 1), identity(2, 1), identity(1, 2)}) == 3


def test_a_block_that_covers_lengths_held_in_a_tensor_is_never_widened_downwards():
    def whole_row(x, lengths, n, BLOCK: tl.constexpr):
        i = tl.arange(0, BLOCK)
        tl.store(x + i, 1.0, i < tl.load(lengths))

    def blocks(function):
        kernel, given = listed(function, [64]), torch.full([64], 9)
        (launch,) = captured(lambda: kernel[(1,)](torch.zeros(64), given, 64), widen=True).kernels
        return launch.choices().branch(widen=True).axes["BLOCK"]

    assert (blocks(whole_row), blocks(double)) == ((64, 128, 256), (16, 32, 64, 128, 256))


def test_constants_of_numpy_and_in_objects_are_told_apart():
    flags = [np.int64(1), np.int64(2), SimpleNamespace(side=1), SimpleNamespace(side=2)]
    kernel = listed(flagged, BLOCKS, key=["FLAG"])
    sites = [Kernel(kernel).site({"FLAG": flag}) for flag in flags]
    assert len({site.plan_key for site in sites}) == 4
