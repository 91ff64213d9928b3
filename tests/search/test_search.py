import asyncio
import math
import random

import pytest

from tunesmith.codegen.structure import structure_branch
from tunesmith.search.branch import Manner
from tunesmith.search.completing import Completed, CompletingSearch
from tunesmith.search.samplers import NAMES
from tunesmith.search.search import Screened, Search
from tunesmith.space.space import Branch, Space
from tunesmith.space.variant import Variant

POWERS = tuple(2**power for power in range(7))
SPACE = Space(
    (
        Branch("tiled", {"x": POWERS, "y": POWERS}, lambda p: p["x"] * p["y"] <= 1024),
        Branch("slow", {"x": POWERS}),
        Branch("plain"),
    )
)
BEST = Variant.of("tiled", {"x": 32, "y": 2})


def bowl(variant):
    if variant.name != "tiled":
        return 5.0
    return 0.5 + 0.1 * math.hypot(*(math.log2(v / BEST.params[k]) for k, v in variant.settings))


def drive(search, measure, in_flight=1, seed=0, stop_after=math.inf):
    """Ask ahead, and tell in a random order, as parallel workers do."""
    asked, pending, order = [], [], random.Random(seed)
    while len(asked) < stop_after:
        while len(pending) < in_flight and (variant := search.ask()):
            asked.append(variant)
            pending.append(variant)
        if not pending:
            break
        variant = pending.pop(order.randrange(len(pending)))
        search.tell(variant, measure(variant))
    return asked


@pytest.mark.parametrize(("seed", "sampler"), list(enumerate([NAMES[0]] * 5 + list(NAMES[1:]))))
def test_no_point_is_given_twice_whether_pending_done_or_failed(seed, sampler):
    luck = random.Random(seed)
    search = Search(SPACE, {}, manner=Manner(sampler=sampler, seed=seed))
    asked = drive(search, lambda v: bowl(v) if luck.random() < 0.7 else None, 8, seed)
    assert len(asked) == len(set(asked))
    assert all(variant in SPACE for variant in asked)
    assert search.is_finished


def test_it_finds_the_optimum_and_gives_a_hopeless_branch_one_try():
    search = Search(SPACE, {})
    asked = drive(search, bowl)
    assert search.ranking()[0][0] == BEST
    assert [variant.name for variant in asked].count("slow") == 1
    assert len(asked) < len(list(SPACE)) / 2


def test_a_study_rebuilt_from_its_trials_carries_on():
    whole = drive(Search(SPACE, {}), bowl)
    before = drive(Search(SPACE, {}), bowl, stop_after=5)
    resumed = before + drive(Search(SPACE, {v: bowl(v) for v in before}), bowl)
    assert BEST in resumed
    assert len(set(resumed)) == len(resumed) == pytest.approx(len(whole), abs=4)
    assert Search(SPACE, {v: bowl(v) for v in resumed}).is_finished


def test_old_winners_are_tried_first_if_they_are_still_legal():
    illegal = Variant.of("tiled", {"x": 64, "y": 64})
    assert Search(SPACE, {}, seeds=[illegal, BEST]).ask() == BEST


def test_a_branch_that_keeps_failing_is_given_up():
    assert len(drive(Search(Space(SPACE.branches[:2]), {}), lambda _: None)) == 3 + 3


def test_a_kernel_is_searched_although_its_first_configurations_fail():
    search = Search(Space((Branch("launch", {"x": POWERS, "y": POWERS}),)), {})
    drive(search, lambda v: sum(v.params.values()) if max(v.params.values()) < 4 else None)
    assert search.ranking()[0][1] == 2


def test_each_method_is_tried_even_if_the_first_was_slow():
    space = Space((Branch("blocked", {"x": POWERS, "by": ("sums", "scans", "masks")}),))
    search = Search(space, {})
    drive(search, lambda v: 0.5 + 1 / v.params["x"] if v.params["by"] == "masks" else 9.0)
    assert search.ranking()[0][0].params == {"x": 64, "by": "masks"}


def test_a_space_too_large_to_list_is_searched_within_its_constraint():
    axes = {f"axis{number}": tuple(range(10)) for number in range(9)}
    space = Space((Branch("launch", axes, lambda p: p["axis0"] + p["axis1"] <= 12),))
    best = [8, 2, 6, 4, 4, 1, 4, 7, 5]

    def cone(variant):
        return 1 + 0.1 * math.dist(variant.params.values(), best)

    search = Search(space, {})
    asked = drive(search, cone, in_flight=8)
    assert len(asked) == len(set(asked))
    assert all(variant in space for variant in asked)
    assert list(search.ranking()[0][0].params.values()) == best


def test_a_long_axis_is_searched_as_well_as_a_short_one():
    search = Search(Space((Branch("config", {"chunk": tuple(range(1, 4097))}),)), {})
    asked = drive(search, lambda v: 1 + abs(v.params["chunk"] - 3000) / 1000, in_flight=8)
    assert search.ranking()[0][1] < 1.02
    assert len(asked) < 100


def test_of_equally_promising_points_it_prefers_those_that_build_quickly():
    def dear_picks(cost):
        search, picks = Search(Space((Branch("launch", {"x": POWERS, "y": POWERS}),)), {}), []
        for _ in range(14):
            picks.append(variant := search.ask())
            search.tell(variant, 1.0, cost(variant.params["x"]))
        return sum(math.log2(variant.params["x"]) for variant in picks)

    assert dear_picks(lambda x: x) < dear_picks(lambda x: 1) < dear_picks(lambda x: 1 / x)


def structures(costs, same=(), late=()):
    """Search three axes whose changes multiply the cost. Returns the search and what it timed."""
    offers = {"tiling": ["1d", "2d"], "reduction": ["looped"], "split": ["4", "16"]}
    branch, timed = structure_branch(offers), []
    stock = Variant.of(branch.name, branch.start)

    def changes(variant):
        return frozenset(variant.params.values()) - {"stock"}

    async def complete(point):
        variant = stock if changes(point) <= set(same) else point
        return Completed(variant, is_provisional=bool(changes(point) & set(late)))

    async def screen(variant):
        timed.append(changes(variant))
        return Screened(math.prod(costs.get(change, 1.5) for change in changes(variant)))

    async def run_study(study, try_one):
        while (point := study.ask()) is not None:
            study.tell(point, *await try_one(point))

    search = CompletingSearch({}, stock, complete, screen, run_study)
    asyncio.run(search.run(Space((branch,))))
    return search, timed


def test_each_structure_gets_one_try_and_only_those_that_gain_are_combined():
    assert [len(changes) for changes in structures({})[1]] == [1] * 5
    search, timed = structures({"2d": 0.8, "16": 0.9})
    assert [changes for changes in timed if len(changes) > 1] == [{"2d", "16"}]
    assert str(search.ranking()[0][0]) == "structure split=16 tiling=2d"


def test_a_structure_that_changes_no_code_is_not_timed_and_one_cut_short_is_left_open():
    search, timed = structures({}, same=["1d", "looped"], late=["4"])
    assert (timed, search.is_finished) == ([{"2d"}, {"4"}, {"16"}], False)
