"""The loop from tasks to plans, with real workers. Each gain that a test needs is many-fold."""

import json
import math
import sqlite3
from contextlib import closing
from dataclasses import replace

import torch

import tunesmith
from tests.support import plan_with, rows, services_for, whole_problem
from tunesmith.capture.call import capture_call
from tunesmith.compiler.primitives import stored
from tunesmith.coordinator.clock import Clock
from tunesmith.coordinator.confirm import confirm
from tunesmith.coordinator.proposals import Proposal
from tunesmith.coordinator.subject import untuned_subjects
from tunesmith.report.assemble import graph_reports
from tunesmith.report.result import Result
from tunesmith.rules import registry
from tunesmith.storage.database import Database
from tunesmith.storage.records import SiteRecord

aten = torch.ops.aten


@torch.library.custom_op("tunesmith_tests::halve", mutates_args=())
def halve(x: torch.Tensor) -> torch.Tensor:
    return x / 2


halve.register_fake(torch.empty_like)


def distances(a, b):
    return torch.cdist(a, b, p=1)


def screened(db):
    return [json.loads(v) for (v,) in rows(db, "select variant from trials where stage = 'screen'")]


def site(report, label):
    (found,) = (each for each in report.sites if label in each.site)
    return found


def test_bad_rules_are_kept_with_their_reasons_and_the_good_one_wins(tune, db, points):
    op = aten._cdist_forward

    @tunesmith.rule(op)
    def skips_columns(a, b, p, mode):
        return (a[:, None, :8] - b[:, :8]).abs().sum(-1)

    @tunesmith.rule(op)
    def raises(a, b, p, mode):
        raise ValueError("[bold]not today")

    @tunesmith.rule(op)
    def crashes(a, b, p, mode):
        __import__("os").abort()

    @tunesmith.rule(op)
    def declines(a, b, p, mode):
        return NotImplemented

    (report,) = tune(capture_call(distances, points, {}))
    (only,) = report.sites
    assert (only.choice, report.hit) == ("broadcast_distance", True)
    assert report.seconds < report.stock_seconds
    assert {each.variant: each.status for each in only.rejected} == {
        "skips_columns": "wrong",
        "raises": "failed",
        "crashes": "crashed",
        "declines": "failed",
    }
    text = repr(Result("test", [report], "finished"))
    assert "skips_columns rejected, wrong: output 0 differs from the reference by" in text
    assert "ValueError: [bold]not today" in text


def test_equal_tasks_merge_and_a_custom_operator_stops_nothing(tune, db, points):
    def model(a, b):
        first = distances(a, b)
        torch._dynamo.graph_break()
        return first, distances(halve(a), b)

    plain, custom = tune(capture_call(model, points, {}))
    assert site(plain, "cdist").choice == site(custom, "cdist").choice == "broadcast_distance"
    assert site(custom, "halve").note == "skipped: it is a custom operator"
    assert len(screened(db)) == 1


def test_trials_use_the_captured_indices_and_no_values_are_stored(tune, db):
    secret = 3_141_592_653

    def model(table, ids, b):
        return distances(table[ids - ids.max() + 299], b)

    table, ids = torch.randn(300, 64), torch.randint(300, (256,)) + secret
    table[0, 0] = 2.718281828
    (report,) = tune(capture_call(model, [table, ids, torch.randn(512, 64)], {}))
    assert site(report, "cdist").choice == "broadcast_distance"  # others would be out of range
    stored = db.read_bytes()
    for trace in (str(secret)[:6].encode(), b"2.71828", ids.numpy().tobytes()[:8]):
        assert trace not in stored


def test_a_tie_keeps_the_incumbent_and_finished_work_is_not_repeated(tune, db, points):
    workload = capture_call(distances, points, {})
    (first,) = tune(workload)
    assert untuned_subjects(workload, Database(db)) == []

    @tunesmith.rule(aten._cdist_forward)
    def a_twin(a, b, p, mode):
        return (a.unsqueeze(-2) - b.unsqueeze(-3)).abs().sum(-1)

    (second,) = tune(replace(workload, rules=registry.registered()))
    assert [variant["name"] for variant in screened(db)] == ["broadcast_distance", "a_twin"]
    assert second == first


def test_old_winners_seed_the_search_on_a_new_target_and_explain_names_the_change(tune, db, points):
    @tunesmith.rule(aten._cdist_forward, params={"pieces": (1, 2, 4, 8, 16)})
    def in_pieces(a, b, p, mode, pieces):
        return (a[:, None] - b).abs().unflatten(-1, (pieces, -1)).sum((-1, -2))

    workload = capture_call(distances, points, {})
    workload = replace(
        workload, rules={k: r for k, r in workload.rules.items() if "in_pieces" in k}
    )
    tune(workload)
    with closing(sqlite3.connect(db)) as connection, connection:
        for table, column in [("targets", "key"), ("tasks", "target_key"), ("plans", "target_key")]:
            connection.execute(f"update {table} set {column} = 'old'")
        connection.execute(
            "update targets set description = json_set(description, '$.torch', '2.0')"
        )
        connection.execute(
            "update decisions set variant = json_set(variant, '$.params.pieces', 16)"
        )
        connection.execute("delete from trials")
    (miss,) = graph_reports(Database(db), workload)
    assert not miss.hit
    assert f"torch 2.0, here {torch.__version__}" in miss.note
    tune(workload)
    assert {"pieces": 16} in [variant["params"] for variant in screened(db)[:2]]


def test_a_right_candidate_replaces_wrong_stock_even_if_slower(tune):
    @tunesmith.rule(aten.relu)
    def slow_and_right(x):
        return x.clamp(min=0) + (x.sin().sort().values > 2)

    options = {"cpp.inject_relu_bug_TESTING_ONLY": "accuracy"}
    (report,) = tune(capture_call(lambda x: x.relu(), [torch.randn(4096)], {"options": options}))
    assert "stock is wrong" in report.note
    assert report.sites[0].choice == "slow_and_right"
    assert report.gain < 1


def test_a_check_that_proves_nothing_publishes_nothing(tune, db, points):
    workload = capture_call(lambda a, b: (-distances(a, b)).sqrt(), points, {})
    (report,) = tune(workload)
    assert report.sites[0].choice == "stock"
    assert "proves nothing" in report.sites[0].note
    assert untuned_subjects(workload, Database(db)) == []


def test_a_spent_budget_leaves_the_work_for_the_next_run(tune, points, monkeypatch):
    workload = capture_call(distances, points, {})
    assert not tune(workload, budget=1e-9)[0].hit
    with monkeypatch.context() as patch:
        patch.setattr(Clock, "search_seconds_left", 0.0)
        (surveyed,) = tune(workload)
    assert "not reached" in surveyed.sites[0].note
    assert tune(workload, budget=1e-9) == [surveyed]
    assert tune(workload)[0].sites[0].choice == "broadcast_distance"


def test_what_loses_in_the_whole_graph_is_dropped_and_the_rest_kept(db, pool, run, points):
    @tunesmith.rule(aten._cdist_forward, params={"flaw": ("time", "memory", "value")})
    def flawed(a, b, p, mode, flaw):
        gaps = (a[:, None] - b).abs()
        if flaw == "memory":
            return gaps.sum(-1) + (a.repeat(20, 1) @ b[:2].T)[-1, 0] * 1e-30
        return gaps.sort().values.sum(-1) if flaw == "time" else gaps.sum(-1) + 1

    def model(a, b):
        return [distances(a[: 256 - dropped], b) for dropped in range(4)]

    workload = capture_call(model, points, {})
    services = services_for(db, pool)
    (subject,) = untuned_subjects(workload, services.journal.database)
    subject.problem = whole_problem(subject.captured)
    good = plan_with(subject.captured, "broadcast_distance").choices
    template, *_ = plan_with(subject.captured, "flawed").choices.values()
    bad = [replace(template, settings=(("flaw", flaw),)) for flaw in ("time", "value", "memory")]
    # Each claims, as if from its time alone, to save a second.
    variants = dict(zip(good, [*bad, good[list(good)[-1]]], strict=True))
    subject.sites = {key: SiteRecord(key, "cdist", 1) for key in good}
    run(confirm(subject, [Proposal(*choice, 1.0, False) for choice in variants.items()], services))
    assert [variant.name for variant in subject.plan.choices.values()] == ["broadcast_distance"]
    slow, wrong, greedy, kept = (each.note for each in subject.sites.values())
    assert ("no faster" in slow, "differs" in wrong, "memory" in greedy, kept) == (
        True,
        True,
        True,
        None,
    )


def test_a_users_rule_that_is_wrong_only_for_special_values_is_rejected_and_named(
    tune, monkeypatch
):
    monkeypatch.setattr(registry, "_built_in", {})

    def by_repeated_maximum(x, k, find):
        picks, left = [], x
        for _ in range(k):
            picks.append(find(left))
            left = left.scatter(-1, picks[-1], -math.inf)
        return x.gather(-1, indices := torch.cat(picks, -1)), indices

    @tunesmith.rule(aten.topk)
    def repeats_masked_places(x, k):
        return by_repeated_maximum(x, k, lambda left: left.argmax(-1, keepdim=True))

    @tunesmith.rule(aten.topk)
    def skips_nan(x, k):
        return x.nan_to_num(-math.inf, math.inf, -math.inf).topk(k)

    (report,) = tune(capture_call(lambda x: x.topk(3), [torch.randn(2048, 16)], {}))
    (only,) = report.sites
    assert {each.variant: each.reason.split(" in its")[0] for each in only.rejected} == {
        "repeats_masked_places": "with fully masked rows",
        "skips_nan": "with NaN",
    }
    assert only.choice in ("stock", "aten")


def test_a_rule_wins_through_a_choice_for_what_it_emits(tune, db, points):
    # Alone it is no faster than stock, and the fast rule is not valid for the site itself.
    @tunesmith.rule(aten._cdist_forward)
    def batched(a, b, p, mode):
        return aten._cdist_forward(a[None], b[None], p, mode)[0]

    @tunesmith.rule(aten._cdist_forward, when=lambda a, b, p, mode: a.dim() == 3)
    def broadcast_distance(a, b, p, mode):
        return (a[:, :, None] - b[:, None]).abs().sum(-1)

    workload = capture_call(distances, points, {})
    (report,) = tune(workload)
    assert [each.choice for each in report.sites] == ["batched (broadcast_distance)"]
    assert not untuned_subjects(workload, Database(db))


def test_a_winner_that_the_graph_has_no_room_for_gives_way_to_one_that_needs_none(tune, points):
    @tunesmith.rule(aten._cdist_forward)
    def hungry(a, b, p, mode):
        return (a[:, None] - stored(b.repeat(4, 1))[-len(b) :]).abs().sum(-1)

    # It hides the built-in rule, and takes needless roots.
    @tunesmith.rule(aten._cdist_forward)
    def broadcast_distance(a, b, p, mode):
        gaps = a[:, None] - b
        return (gaps * gaps).sqrt().sum(-1)

    (report,) = tune(capture_call(distances, points, {}))
    assert (report.sites[0].winner, report.sites[0].choice) == ("hungry", "broadcast_distance")
    assert "more memory with it; broadcast_distance is used" in repr(
        Result("", [report], "finished")
    )
