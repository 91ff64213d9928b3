import math
from collections import Counter, deque
from types import SimpleNamespace

from tunesmith.coordinator.families import Families
from tunesmith.search.branch import Manner
from tunesmith.search.explorer import Member
from tunesmith.search.family import Family
from tunesmith.search.scheduler import Claim, Scheduler
from tunesmith.search.search import Screened, Search
from tunesmith.space.space import Branch, Space
from tunesmith.space.variant import Variant
from tunesmith.storage.database import Database
from tunesmith.storage.journal import Journal
from tunesmith.storage.records import TaskRecord, TrialRecord

SPACE = Space((Branch("launch", dict.fromkeys("xyz", tuple(range(9)))),))


def cone(variant, top=(7, 1, 6)):
    return 1 + 0.2 * math.dist(variant.params.values(), top)


def schedule(claims, most=math.inf):
    """The turns that four builders are given."""
    scheduler, turns, in_flight = Scheduler(4), [], deque()
    for claim in claims:
        scheduler.add(claim)
    while True:
        while len(turns) < most and (turn := scheduler.next_turn()):
            turns.append(turn)
            in_flight.append(turn)
        assert sum(turn.builds for turn in in_flight) <= 4
        if not in_flight:
            return scheduler, turns
        turn = in_flight.popleft()
        scheduler.end(turn, Screened(claims[turn.claim](turn.variant)))


def test_each_binary_is_built_once_and_timed_on_every_shape_that_can_use_it():
    family, narrow = (
        Family(),
        Space((Branch("launch", SPACE.branches[0].axes, lambda p: p["x"] < 4),)),
    )
    first, second, third = (
        Claim(Search(space, {}, manner=Manner(Member(family, n, {"n": 2**n}, "kernel"))), 1)
        for n, space in enumerate([SPACE, SPACE, narrow])
    )
    scheduler, turns = schedule({first: cone, second: lambda v: cone(v, (1, 1, 1)), third: cone})
    built = [turn.variant for turn in turns if turn.builds]
    timed = {c: sorted(t.variant for t in turns if t.claim is c) for c in (first, second, third)}
    assert timed[first] == timed[second] == sorted(built)
    assert timed[third] == sorted(variant for variant in built if variant in narrow)
    assert [claim.search.ranking()[0][1] for claim in (first, second)] == [1, 1]
    assert len(scheduler.spent()) == 3


def test_a_relatives_numbers_do_not_stand_in_for_truth_values():
    family = Family()
    for name, values in enumerate([(0, 1), (False, True)]):
        space = Space((Branch("config", {"even": values, "x": (1, 2, 3)}),))
        claim = Claim(Search(space, {}, manner=Manner(Member(family, name))), 1)
        assert all(turn.variant in space for turn in schedule({claim: lambda _: 1.0})[1])


def test_builders_go_to_the_task_with_the_most_to_gain_until_it_has_converged():
    def shares(most):
        light, heavy = (Claim(Search(SPACE, {}), weight) for weight in (1, 20))
        turns = Counter(turn.claim for turn in schedule({light: cone, heavy: cone}, most)[1])
        return turns[light], turns[heavy]

    light, heavy = shares(30)
    assert heavy > 3 * light
    assert all(40 < count < 150 for count in shares(math.inf))


def test_a_new_search_does_not_take_every_builder_before_its_first_result():
    old = [Claim(Search(SPACE, {}), 1) for _ in range(7)]
    schedule(dict.fromkeys(old, cone), most=7 * 25)
    scheduler, new = Scheduler(32), Claim(Search(SPACE, {}), 1)
    for claim in (*(Claim(each.search, 1) for each in old), new):
        scheduler.add(claim)
    turns = Counter(turn.claim for turn in iter(scheduler.next_turn, None))
    assert turns.total() == 32
    assert turns[new] == max(turns.values()) <= 9


def test_a_kernel_asks_for_no_more_than_its_patience_needs_however_many_builders_are_free():
    search = Search(SPACE, {})
    for _ in range(40):
        search.tell(variant := search.ask(), cone(variant))
    asked = list(iter(search.ask, None))
    assert 0 < len(asked) <= 44 and not search.is_finished


def test_trials_stored_for_another_size_and_gpu_are_the_prior(db):
    journal = Journal(Database(db, writable=True), "test")

    def task(model, size, family="kernel"):
        target = SimpleNamespace(key=model, device="cuda", to_json=lambda: {"device": "cuda"})
        record = TaskRecord(f"{family} {size}", "kernel", "", {}, family, {"n": size})
        task_id = journal.add_task(target, record)
        return SimpleNamespace(target=target, record=record, binaries=None), task_id

    _, earlier = task("A100", 1000)
    for _, variant, _ in schedule({Claim(Search(SPACE, {}), 1): cone})[1]:
        journal.queue_trial(
            earlier, TrialRecord("screen", variant.to_json(), "ok", None, cone(variant), 2)
        )
    journal.add_trial(earlier, TrialRecord("screen", "damaged", "ok", None, 1, 2))
    journal.add_trial(
        earlier, TrialRecord("screen", Variant.of("launch", {"x": 99}).to_json(), "failed")
    )

    for size, damage in enumerate([{"n": "big"}, [1], {"n": 2000}], 1):
        target = task("A100", size)[0].target
        damaged = journal.add_task(target, TaskRecord(str(size), "", "", {}, "kernel", damage))
        for variant in list(SPACE)[:2]:
            trial = TrialRecord("screen", variant.to_json(), "ok", None, math.inf, 2)
            journal.add_trial(damaged, trial)

    def first_time(family):
        member = Families(journal.database).member(*task("H100", 2000, family))
        return cone(Search(SPACE, {}, manner=Manner(member)).ask())

    assert first_time("kernel") <= 1.2 < 1.9 < first_time("another kernel")
