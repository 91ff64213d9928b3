"""What a trial of a handwritten kernel accepts and rejects, under Triton's interpreter."""

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

import tunesmith
from tests.handwritten.kernels import (
    accumulate,
    captured,
    config,
    double,
    doubled,
    interpreted,
    listed,
    objection,
    over,
    wrong_at,
)
from tunesmith.handwritten.repeats import objection_to_repeats
from tunesmith.space.variant import Variant


def test_an_accumulated_argument_is_restored_for_every_launch(task_of):
    x, y = torch.randn(40), torch.randn(40)
    expected = x + y
    kernel = listed(accumulate, [16, 64])
    task = task_of(lambda: kernel[over(40)](x, y, 40))
    assert torch.equal(y, expected), "capture launches once"
    assert kernel._do_bench.count == 0
    assert not kernel.cache
    assert objection(task, config(64)) is None
    programs, inputs = task.candidate(config(64)).load(b""), task.problem.inputs(0, timed=True)
    for _ in range(3):
        programs.restore(inputs)
        programs.timed(inputs)
    assert torch.equal(task.problem.recipe.tensors(inputs)[1], expected)


def test_arguments_that_overlap_do_so_in_trials_too(task_of):
    memory = torch.randn(100)
    before = memory.clone()
    task = task_of(lambda: listed(double, [16, 64])[over(40)](memory[3:43], memory[3:43], 40))
    inputs = task.problem.inputs(1)
    x, y = task.problem.recipe.tensors(inputs)
    assert x.data_ptr() == y.data_ptr()
    assert x.data_ptr() % 16 == memory[3:].data_ptr() % 16 != 0
    assert torch.equal(x, before[3:43]), "an output that is also read is not poisoned"
    assert objection(task, config(64)) is None


def skips_the_tail(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, 2 * tl.load(x + i, i < n), i < n - n % BLOCK)


def test_a_partial_write_is_rejected_though_the_output_held_the_answer(task_of):
    x = torch.randn(48)
    task = task_of(lambda: listed(skips_the_tail, [16, 32])[over(48)](x, 2 * x, 48))
    assert "NaN" in objection(task, config(32))


def test_a_part_that_no_configuration_writes_is_not_compared(task_of):
    x, y = torch.randn(40), torch.empty(400)
    task = task_of(lambda: listed(double, [16, 64])[over(40)](x, y, 40))
    assert objection(task, config(64)) is None


def test_one_wrong_element_is_rejected_even_if_the_program_passed_zeros(task_of):
    def scales_wrongly(x, y, n, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        factor = tl.where(i == 5, 2.0 + BLOCK // 64, 2.0)
        tl.store(y + i, factor * tl.load(x + i, i < n), i < n)

    kernel = listed(scales_wrongly, [16, 32, 64])
    task = task_of(lambda: kernel[over(40)](torch.zeros(40), torch.zeros(40), 40))
    assert objection(task, config(32)) is None
    assert "differs" in objection(task, config(64))


def unmasked(x, y, n, stride, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(y + i * stride, tl.load(x + i, i < n, 1.0))
    if BLOCK == 8:
        tl.store(y + 1, 0.0)
    if BLOCK == 4:
        tl.store(x, 0.0)


@pytest.mark.parametrize(
    ("block", "reason"),
    [(32, "outside the memory of y"), (8, "outside the memory of y"), (4, "writes to x")],
)
def test_writes_beyond_a_tensor_or_between_its_elements_are_caught(task_of, block, reason):
    x, y = torch.randn(48), torch.randn(96)[::2]
    task = task_of(lambda: listed(unmasked, [16, block])[over(48)](x, y, 48, 2))
    assert reason in objection(task, config(block))


def test_a_hook_that_resizes_the_callers_buffer_is_rejected(task_of):
    def resize(arguments):
        arguments["y"].resize_(triton.cdiv(48, arguments["BLOCK"]) * arguments["BLOCK"])

    task = task_of(lambda: doubled(listed(double, [16, 32], pre_hook=resize), 48))
    assert objection(task, config(32)) == "it changes the size of y"


def test_a_configurations_hook_runs_in_trials(task_of):
    kernel = listed(accumulate, [16, 64], pre_hook=lambda arguments: arguments["y"].zero_())
    x = torch.randn(40)
    task = task_of(lambda: kernel[over(40)](x, torch.ones(40), 40))
    (y,) = task.candidate(config(64, warps=8)).load(b"").checked(task.problem.inputs(1))
    assert torch.equal(y, x)


def test_a_configuration_may_add_to_zeros_where_the_baseline_stores(task_of):
    def split(x, y, n, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        if BLOCK == 16:
            tl.store(y + i, tl.load(x + i, i < n), i < n)
        else:
            tl.atomic_add(y + i, tl.load(x + i, i < n), i < n)

    task = task_of(lambda: listed(split, [16, 64])[over(40)](torch.randn(40), torch.zeros(40), 40))
    assert objection(task, config(64)) is None


def test_trials_use_the_captured_values(task_of):
    def route(x, y, n, experts, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + i, tl.load(x + tl.load(experts + i, i < n, 0)), i < n)

    x, experts = torch.randn(8), (torch.rand(40) ** 4 * 8).long()
    task = task_of(lambda: listed(route, [16, 64])[over(40)](x, torch.empty(40), 40, experts))
    made = task.problem.recipe.tensors(task.problem.inputs(0, timed=True))
    assert torch.equal(made[0], x)
    assert torch.equal(made[2], experts)


def test_a_large_tensor_keeps_its_first_rows_and_their_structure(task_of):
    x = -torch.rand(3000, 400).cumsum(1)
    task = task_of(lambda: listed(double, [16, 64])[over(40)](x, torch.empty(40), 40))
    assert task.problem.contents[0].raw.nbytes < x.nbytes / 2
    made = task.problem.recipe.tensors(task.problem.inputs(1))[0]
    assert torch.equal(made[:1024], x[:1024])
    assert (made.diff(dim=1) <= 0).all()
    assert not torch.equal(made[1024:2048], made[:1024])


def test_tuples_descriptors_and_heuristics_reach_a_trial(task_of):
    def through(pair, source, n, BLOCK: tl.constexpr, HALF: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(pair[0] + i, source.load([tl.program_id(0) * HALF * 2]) * pair[1], i < n)

    def fit(arguments):
        arguments["source"].block_shape = [arguments["BLOCK"]]

    halved = triton.heuristics({"HALF": lambda given: given["BLOCK"] // 2})(interpreted(through))
    kernel, x = listed(halved, [16, 64], pre_hook=fit), torch.randn(40)
    source = TensorDescriptor.from_tensor(x, [1])
    task = task_of(lambda: kernel[over(40)]((torch.empty(40), 3.0), source, n=40))
    (y,) = task.candidate(config(64)).load(b"").checked(task.problem.inputs(1))
    assert torch.equal(y, 3 * x)


def test_a_race_that_shows_once_in_twenty_launches_is_found(task_of):
    launches = []

    def lose_an_update(arguments):
        launches.append(arguments["BLOCK"])
        if launches.count(64) % 20 == 0 and arguments["BLOCK"] == 64:
            arguments["y"][7] -= arguments["x"][7] + 1

    kernel = listed(accumulate, [32, 64], pre_hook=lose_an_update)
    task = task_of(lambda: kernel[over(30)](torch.randn(30), torch.randn(30), 30))
    assert objection(task, config(64)) is None
    assert "race" in objection_to_repeats(task.problem, task.candidate(config(64)), b"")
    assert objection_to_repeats(task.problem, task.candidate(config(32)), b"") is None


@pytest.mark.parametrize(
    "reference",
    [
        lambda x: {"y": 2 * x},
        lambda source, result: 2 * source,
        lambda source: 2 * source,
        lambda n, X_ptr: 2 * X_ptr[:n],
        lambda y, x, **_: y.copy_(2 * x) is None or None,
    ],
)
def test_a_reference_decides_what_is_right(task_of, reference):
    space = tunesmith.autotune({"BLOCK": [16, 32, 64]}, key=["n"], reference=reference)
    task = task_of(lambda: doubled(space(interpreted(wrong_at([64]))), 40))
    assert objection(task, Variant.of("config", {"BLOCK": 16})) is None
    assert "differs" in objection(task, Variant.of("config", {"BLOCK": 64}))


def test_a_kernel_that_takes_addresses_as_integers_is_named_and_never_tried():
    def through_address(addresses, y, n, BLOCK: tl.constexpr):
        tl.store(y, tl.load(tl.load(addresses).to(tl.pointer_type(tl.float32))))

    x, y = torch.ones(1 << 24), torch.zeros(1)  # too large for the heap, which may lie low
    kernel = listed(through_address, [16, 64])
    (launch,) = captured(lambda: kernel[(1,)](torch.tensor([x.data_ptr()]), y, 1)).kernels
    assert "addresses as integers" in launch.skipped
    assert y.item() == 1


def test_a_kernel_with_no_source_is_left_to_stock_and_the_others_are_captured():
    scope = {"tl": tl}
    exec("def hidden(x, y, n, BLOCK: tl.constexpr): tl.store(y, tl.load(x))", scope)
    hidden = listed(scope["hidden"], [16, 64])
    workload = captured(lambda: [doubled(each, 8) for each in (hidden, listed(double, [16]))])
    assert [each.site.name for each in workload.kernels] == ["double"]
    assert hidden._do_bench.count == 2


def test_the_search_is_told_the_sizes_that_the_key_leaves_out(task_of):
    x, y = torch.randn(48), torch.randn(48)
    task = task_of(lambda: listed(unmasked, [16], key=[])[over(48)](x, y, 48, 1))
    assert task.record.sizes == {"n": 48}
