import pytest

from tunesmith.rules.portable import fingerprint
from tunesmith.rules.registry import registered
from tunesmith.templates import depthwise, skinny_product


@pytest.mark.parametrize(
    ("name", "module"), [("streamed_weights", skinny_product), ("depthwise_strips", depthwise)]
)
def test_a_rules_version_changes_with_its_kernels_text(name, module, monkeypatch):
    rule = next(rule for rule in registered().values() if rule.name == name)
    before = fingerprint(rule.function, rule.when)
    monkeypatch.setattr(module, "_TEXT", module._TEXT.replace("tl.float32", "tl.float16"))
    assert fingerprint(rule.function, rule.when) != before
