import pickle
import runpy

import pytest
import torch

import tunesmith
from tests.support import ROOT, python, succeeded, write_script
from tunesmith.report.catalogue import catalogue
from tunesmith.rules.registry import registered

aten = torch.ops.aten
RULE = """
import torch, tunesmith
aten = torch.ops.aten
SCALE = 1

def helper(a, b):
    return aten.mul.Tensor(a[..., None], b[:, None]) * SCALE

@tunesmith.rule(aten.bmm)
def mine(a, b):
    return helper(a, b).sum(2)
"""


def version(tmp_path, text):
    runpy.run_path(str(write_script(tmp_path, text, f"rules_{abs(hash(text))}.py")))
    return registered()["aten.bmm.default", "mine"].version


def test_a_version_follows_code_helpers_and_constants_but_not_comments(tmp_path):
    original = version(tmp_path, RULE)
    assert version(tmp_path, "\n\n" + RULE.replace(".sum(2)", ".sum( 2 )  # why")) == original
    assert version(tmp_path, RULE + "sum = 'a global named like a method'") == original
    edits = [("sum(2)", "sum(-2)"), ("mul.Tensor", "add.Tensor"), ("SCALE = 1", "SCALE = 2")]
    assert original not in {version(tmp_path, RULE.replace(*edit)) for edit in edits}


def test_a_rule_travels_without_its_module(tmp_path, monkeypatch):
    write_script(tmp_path, RULE, "users_rules.py")
    monkeypatch.syspath_prepend(tmp_path)
    __import__("users_rules")
    rule = registered()["aten.bmm.default", "mine"]
    (tmp_path / "rule").write_bytes(pickle.dumps(rule))
    code = (
        f"import pickle, torch; rule = pickle.load(open({str(tmp_path / 'rule')!r}, 'rb'));"
        "a = torch.ones(1, 2, 2); print(rule.version, int(rule.function(a, a).sum()))"
    )
    assert succeeded(python("-c", code)) == f"{rule.version} 8\n"


def test_a_rule_is_offered_only_for_calls_that_fit_its_signature():
    @tunesmith.rule(aten.argmax)
    def whole_tensor(x):
        return x.flatten().argmax(0)

    rule = registered()["aten.argmax.default", "whole_tensor"]
    assert len(list(rule.branch([torch.ones(3)], {}))) == 1
    assert list(rule.branch([torch.ones(3), 0], {})) == []


def stock(a, b):
    return a


@pytest.mark.parametrize(
    ("register", "message"),
    [
        (lambda: tunesmith.rule(torch.bmm), "needs an ATen operator"),
        (lambda: tunesmith.rule(), "needs an ATen operator"),
        (lambda: tunesmith.rule(aten.add_), "does not mutate"),
        (lambda: tunesmith.rule(aten.bmm, params={"block": []}), "needs a list"),
        (lambda: tunesmith.rule(aten.bmm, params={"block": range(10**12)}), "over 1024 values"),
        (lambda: tunesmith.rule(aten.bmm, params=dict.fromkeys("mnk", range(99))), "over 100,000"),
        (lambda: tunesmith.rule(aten.bmm, params={"block": 4}), "needs a list"),
        (lambda: tunesmith.rule(aten.bmm, params={"block": [[1]]}), "needs a list"),
        (lambda: tunesmith.rule(aten.bmm, params={"block": [2]})(version), "no parameter 'block'"),
        (lambda: tunesmith.rule(aten.bmm)(lambda a, b: a), "made with `def`"),
        (lambda: tunesmith.rule(aten.bmm)(stock), "is taken"),
    ],
)
def test_a_bad_rule_is_refused_where_it_is_written(register, message):
    with pytest.raises(tunesmith.TunesmithError, match=message):
        register()


def test_a_users_rule_hides_a_built_in_one_of_its_name():
    @tunesmith.rule(aten.mm.default)
    def padded_product(a, b):
        return a @ b

    assert registered()["aten.mm.default", "padded_product"].function is padded_product


def test_the_catalogue_is_that_of_the_registry():
    assert (ROOT / "docs/catalogue.md").read_text() == catalogue()


def test_a_rule_with_a_grid_keeps_it_on_its_way_to_the_coordinator():
    template = registered()["aten.mm.default", "triton_product"]
    assert pickle.loads(pickle.dumps(template)).grid is template.grid
