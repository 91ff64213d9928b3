from tunesmith.search.trials import last_words
from tunesmith.space.variant import ATEN, STOCK, Variant
from tunesmith.storage.records import TrialRecord


def test_the_latest_trial_counts_but_a_wrong_variant_stays_wrong():
    racy = Variant("racy")
    story = {ATEN: ["timeout", "ok"], racy: ["ok", "wrong", "ok"], STOCK: ["wrong", "ok"]}
    trials = [TrialRecord("screen", v.to_json(), each) for v in story for each in story[v]]
    found = last_words([*trials, TrialRecord("screen", "damaged", "ok")])
    assert {v: trial.status for v, trial in found.items()} == {
        ATEN: "ok",
        racy: "wrong",
        STOCK: "ok",
    }
