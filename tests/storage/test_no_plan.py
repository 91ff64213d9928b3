"""What `tune` and `explain` say of a graph that has no plan in force."""

from dataclasses import replace

from tunesmith.capture.workload import CapturedGraph, Workload
from tunesmith.report.assemble import graph_reports
from tunesmith.storage.database import Database
from tunesmith.storage.journal import Journal
from tunesmith.storage.records import PlanRecord
from tunesmith.target import Target


def test_a_graph_whose_tuning_has_begun_is_not_called_untuned(place, command):
    database, here = Database(place, writable=True), Target.current("cpu")
    elsewhere = replace(here, torch="2.0")

    def begin(target, key):
        graphs = [{"graph_key": key, "target_key": target.key, "label": "forward"}]
        return Journal(database, "train.py", graphs)

    def remark():
        workload = Workload("train.py", [CapturedGraph("forward", "graph", here, {})], {})
        (report,) = graph_reports(database, workload)
        assert not report.hit
        return report.note

    begin(here, "graph of another model")
    other = begin(elsewhere, "graph")
    assert "has not been tuned" in remark()
    other.publish(elsewhere, PlanRecord("graph", "forward", {}), [])
    assert "another target: torch 2.0" in remark()
    own = begin(here, "graph")
    assert "run 3 began to tune it" in remark()
    own.end("unfinished", 1.0)
    assert "run 3 had no time to confirm a plan" in remark()
    begin(here, "graph").publish(here, PlanRecord("graph", "forward", {}), [])
    command("revoke", place, "--run", 4)
    assert "withdrawn" in remark()
