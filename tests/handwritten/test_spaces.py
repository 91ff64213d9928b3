"""The spaces of handwritten kernels, and the boundaries between their sizes."""

import pytest
import torch
import triton

import tunesmith
from tests.handwritten.kernels import captured, config, double, doubled, interpreted, listed
from tunesmith.handwritten.boundaries import Measured, ranges
from tunesmith.handwritten.configs import Codec, variants_of
from tunesmith.handwritten.listed import Listed
from tunesmith.space.variant import Variant


def test_the_default_space_keeps_the_authors_blocks_and_widening_crosses_them():
    configs = [triton.Config({"BM": size, "BN": size, "SPLIT": 1}) for size in (32, 64)]
    space = Listed(dict.fromkeys(variants_of(configs), 0), has_loop=True)
    near, wide = ([each.params for each in space.branch(widen)] for widen in (False, True))
    assert {(each["BM"], each["BN"]) for each in near} == {(32, 32), (64, 64)}
    assert {each["num_warps"] for each in near} == {2, 4, 8}
    assert {each["num_stages"] for each in near} == {2, 3, 4}
    sizes = (16, 32, 64, 128)
    assert {(each["BM"], each["BN"]) for each in wide} == {(m, n) for m in sizes for n in sizes}
    assert {each["SPLIT"] for each in wide} == {1}


def test_the_authors_pruning_also_applies_to_what_widening_adds():
    def prune(configs, arguments, **_):
        return [each for each in configs if each.kwargs["BLOCK"] <= arguments["n"]]

    kernel = listed(double, [8, 16, 64], prune_configs_by={"early_config_prune": prune})
    (launch,) = captured(lambda: doubled(kernel, 40), widen=True).kernels
    assert {each.params["BLOCK"] for each in launch.choices().branch(True)} == {2, 4, 8, 16, 32}


def test_values_that_are_not_plain_data_come_back_as_they_were():
    configs = [
        triton.Config({"SCALE": 0.5, "TYPE": triton.language.float16}, maxnreg=128),
        triton.Config({"SCALE": None}, num_ctas=2),
    ]
    codec = Codec.of((item for each in configs for item in each.all_kwargs().items()), [None])
    stored = [Variant.from_json(each.to_json()) for each in variants_of(configs)]
    assert [codec.config(each, 0) for each in stored] == configs


def test_a_boundary_lies_where_the_two_winners_tie():
    small, large = config(16), config(64)
    low = Measured((16,), small, {small: 1.0, large: 1.1})
    high = Measured((256,), large, {small: 1.1**3, large: 1.0})
    first, second = ranges([low, high], is_bucketed=True)
    assert first.high[0] + 1 == second.low[0]
    assert first.high[0] in (31, 32)
    assert [*map(str, ranges([low, high], is_bucketed=False))] == ["16", "256"]


def test_with_no_decision_the_nearest_legal_point_to_the_default_runs():
    space = {"BLOCK": [128, 8, 16, 32, 64], "num_warps": [2, 4]}
    decorate = tunesmith.autotune(space, constraints=lambda BLOCK, n: n >= BLOCK, key=["n"])
    kernel, used = decorate(interpreted(double)), []
    for n in (100, 20):
        x, y = doubled(kernel, n)
        assert torch.equal(y, 2 * x)
        used.append(kernel.best_config.kwargs["BLOCK"])
    assert used == [32, 16]
    with pytest.raises(tunesmith.TunesmithError, match=r"double: its space is empty .* at n=4"):
        doubled(kernel, 4)


@pytest.mark.parametrize(
    "fits", [lambda c: c.n > c.BLOCK, lambda config, args: config["BLOCK"] < args["n"]]
)
def test_a_constraint_may_take_mappings(fits):
    kernel = tunesmith.autotune({"BLOCK": [8, 32, 64]}, constraints=fits, key=["n"])
    doubled(kernel := kernel(interpreted(double)), 20)
    assert kernel.best_config.kwargs == {"BLOCK": 8}


@pytest.mark.parametrize(
    ("space", "more", "message"),
    [
        ({"BLOK": [16]}, {}, "unknown axis 'BLOK'.*x, y, n, BLOCK"),
        ({"BLOCK": []}, {}, "give the axis BLOCK a list"),
        ({"BLOCK": 16}, {}, "give the axis BLOCK a list"),
        ({"BLOCK": range(1, 10**12)}, {}, "BLOCK has over 1024 values"),
        ([16], {}, "must map each axis"),
        ({"BLOCK": [16]}, {"constraints": lambda BLOCK: BLOCK > 16}, "empty under its constraints"),
        ({"BLOCK": [16]}, {"constraints": lambda point: point["n"]}, "'n', which is neither"),
        ({"BLOCK": [16]}, {"constraints": "BLOCK > 8"}, "take functions"),
        ({"BLOCK": [16]}, {"key": ["m"]}, "key= names 'm'"),
        ({"BLOCK": [16]}, {"buckets": ["n"]}, "Add that to key="),
        ({"BLOCK": [16]}, {"default": {"BLOCK": 8}}, "default BLOCK=8 is not in its space"),
    ],
)
def test_a_bad_space_is_named(space, more, message):
    with pytest.raises(tunesmith.TunesmithError, match=f"The kernel double: .*{message}"):
        tunesmith.autotune(space, **more)(interpreted(double))
