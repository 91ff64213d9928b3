import multiprocessing
from datetime import timedelta

import pytest

from tests.storage.contents import journal_at
from tunesmith.storage import leases, schema


@pytest.fixture
def elsewhere(place):
    """A run on another machine, which holds "a"."""
    journal = journal_at(place)
    assert journal.take_leases(["a"]) == {"a"}
    change(journal, process={"machine": "another", "pid": 1})
    return journal


def change(journal, **values):
    with journal.database.write() as connection:
        connection.execute(schema.runs.update().filter_by(id=journal.run_id).values(**values))


def fall_silent(journal):
    change(journal, heartbeat=schema.now() - timedelta(seconds=leases.LAPSE + 2))


def test_a_lease_is_free_once_it_is_released(place, elsewhere):
    ours = journal_at(place)
    assert ours.take_leases(["a", "b"]) == {"b"}
    elsewhere.queue_release(["a", "b"])
    elsewhere.try_to_commit()
    assert ours.take_leases(["a"]) == {"a"}


def test_leases_end_with_their_run(place, elsewhere):
    elsewhere.end("interrupted", 1.0)
    assert journal_at(place).take_leases(["a"]) == {"a"}


def test_a_heartbeat_keeps_a_lease_and_silence_loses_it(place, elsewhere):
    ours = journal_at(place)
    fall_silent(elsewhere)
    elsewhere.beat({}, {})
    assert ours.take_leases(["a"]) == set()
    fall_silent(elsewhere)
    assert ours.take_leases(["a"]) == {"a"}
    elsewhere.queue_release(["a"])  # it is no longer its own to give up
    elsewhere.try_to_commit()
    change(ours, process={"machine": "a third", "pid": 1})
    assert journal_at(place).take_leases(["a"]) == set()


def claim(place, start, claims, stay):
    journal = journal_at(place)
    start.wait()
    claims.put([key for n in range(12) for key in journal.take_leases([str(n), str(11 - n)])])
    stay.wait()


def test_each_lease_goes_to_one_process_and_is_free_as_soon_as_that_has_gone(place):
    ours, fork = journal_at(place), multiprocessing.get_context("fork")
    ours.database.disconnect()
    start, claims, stay = fork.Barrier(4), fork.Queue(), fork.Event()
    rivals = [fork.Process(target=claim, args=[place, start, claims, stay]) for _ in range(4)]
    keys = set(map(str, range(12)))
    try:
        for rival in rivals:
            rival.start()
        taken = [key for _ in rivals for key in set(claims.get(timeout=60))]
        assert sorted(taken) == sorted(keys)
        assert ours.take_leases(keys) == set()
    finally:
        for rival in rivals:
            rival.kill()
            rival.join()
    assert ours.take_leases(keys) == keys
