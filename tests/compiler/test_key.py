import pytest
import torch

from tunesmith.compiler import hook


def identity(function, *inputs, **compile_arguments):
    seen = []

    def record(compilation):
        seen.append((compilation.target.key, compilation.key))
        return compilation.module.forward

    hook.forget_compiled_code()
    previous = hook.set_handler("capture", record)
    try:
        torch.compile(function, **compile_arguments)(*inputs)
    finally:
        hook.set_handler("capture", previous)
        hook.forget_compiled_code()
    (found,) = seen
    return found


def model(x):
    hidden = (x @ x)[1:3]
    return hidden.softmax(-1) * 2


def test_names_and_values_do_not_matter():
    def renamed(tokens):
        other = (tokens @ tokens)[1:3]
        return other.softmax(-1) * 2

    assert identity(model, torch.randn(4, 4)) == identity(renamed, torch.ones(4, 4))


def test_how_a_compile_is_run_does_not_matter():
    x = torch.randn(4, 4)
    quiet = {"compile_threads": 1, "fx_graph_cache": False}
    assert identity(model, x) == identity(model, x, options=quiet)


def test_what_changes_the_code_changes_the_key():
    x = torch.randn(4, 4)
    keys = [
        identity(model, x),
        identity(lambda x: (x @ x)[1:3].softmax(-1) * 3, x),
        identity(lambda x: (x @ x)[0:2].softmax(-1) * 2, x),
        identity(lambda x: (x @ x)[1:3].log_softmax(-1) * 2, x),
        identity(model, torch.randn(5, 5)),
        identity(model, x.double()),
        identity(model, x.T),
        identity(model, x.clone().requires_grad_()),
        identity(model, x, mode="max-autotune"),
        identity(model, x, options={"epilogue_fusion": False}),
    ]
    for context in (
        torch.no_grad(),
        torch.autocast("cpu"),
        torch._inductor.config.patch({"cpp.simdlen": 1}),
    ):
        with context:
            keys.append(identity(model, x))
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize(
    ("setter", "getter", "value"),
    [
        (torch.set_num_threads, torch.get_num_threads, 3),
        (torch.set_float32_matmul_precision, torch.get_float32_matmul_precision, "medium"),
        (torch.use_deterministic_algorithms, torch.are_deterministic_algorithms_enabled, True),
    ],
)
def test_settings_that_change_meaning_change_the_target(setter, getter, value):
    before, (target, _) = getter(), identity(model, torch.randn(4, 4))
    setter(value + before if type(value) is int else value)
    try:
        assert identity(model, torch.randn(4, 4))[0] != target
    finally:
        setter(before)
