"""Plans hold site keys and rules' fingerprints. A change to either orphans what users stored."""

import torch

import tunesmith
from tests.support import capture, generated_code, publish
from tunesmith.rules.registry import registered

RELEASED = {
    "block_maxima": "e3555780f8b1",
    "broadcast_distance": "11da8eba1265",
    "multiply_and_sum": "6136f2d2bdbf",
    "shifted_multiply_adds": "227e9d75c253",
    "two_stage_argmax": "80b60f2a9fbb",
    "two_stage_argmin": "f04bac3d1373",
}


def test_released_rules_keep_their_fingerprints():
    versions = {rule.name: rule.version for rule in registered().values()}
    assert {name: versions[name] for name in RELEASED} == RELEASED


def test_a_plan_of_the_first_release_still_applies(db):
    def model(a):
        return a @ a

    a = torch.randn(8, 4, 4)
    choice = {"name": "multiply_and_sum", "params": {}, "version": RELEASED["multiply_and_sum"]}
    publish(db, capture(model, a), {"aten.bmm.default/f31b35152bc6af95c2fed8426c466402": choice})
    tunesmith.enable(db)
    assert "extern_kernels.bmm(" not in generated_code(model, a)[1]
