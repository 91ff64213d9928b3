import math
import pickle

import pytest
import torch

from tunesmith.graph.samples import Remade, make_inputs, sample_of
from tunesmith.graph.spec import TensorSpec


def remade(tensor, seed=0):
    return make_inputs([TensorSpec.of(tensor)], [sample_of(tensor)], seed)[0]


@pytest.mark.parametrize(
    "tensor",
    [
        torch.tensor([[5, 0], [2, 2]]).T,
        torch.tensor([3, 1]).expand(4, 2),
        torch.tensor([True, False]),
        torch.tensor([0.0, -math.inf, 0.0]),
        torch.tensor([0.0, torch.finfo(torch.bfloat16).min], dtype=torch.bfloat16),
        torch.tensor([1.0, 0.0, 1.0]),
        torch.tensor([17.0, 4.0, 250.0]),
        torch.tensor(0.125),
        torch.empty(0, 3),
    ],
    ids=str,
)
def test_indices_lengths_masks_and_scalars_keep_their_values(tensor):
    again = remade(tensor)
    assert torch.equal(again, tensor)
    assert again.stride() == tensor.stride()


def test_other_tensors_keep_only_their_mean_spread_range_and_layout():
    tensor = (torch.randn(300, 400) * 2 + 5).T[::2]
    again = remade(tensor)
    assert again.stride() == tensor.stride()
    assert not torch.equal(again, tensor)
    assert tensor.min() <= again.min() and again.max() <= tensor.max()
    assert (float(again.mean()), float(again.std())) == pytest.approx((5, 2), rel=0.03)


def test_float8_can_be_made_up():
    spec = TensorSpec.of(torch.empty(50, dtype=torch.float8_e4m3fn))
    assert make_inputs([spec], [Remade()], 0)[0].float().unique().numel() > 10


def test_a_seed_fixes_the_values():
    tensor = torch.randn(50)
    assert torch.equal(remade(tensor, 1), remade(tensor, 1))
    assert not torch.equal(remade(tensor, 1), remade(tensor, 2))


@pytest.mark.parametrize("value", [0.0, 1.0, -3.0])
def test_constants_are_varied_since_they_would_hide_errors(value):
    again = remade(torch.full((100,), value))
    assert again.unique().numel() > 50
    assert (again * math.copysign(1, value) >= abs(value)).all()


@pytest.mark.parametrize("dtype", [torch.uint32, torch.float8_e4m3fn, torch.bool, torch.int64])
@pytest.mark.parametrize("size", [(), (0, 3), (2, 3)])
def test_kept_values_of_any_type_reach_a_worker(dtype, size):
    values = torch.ones(size).to(dtype)
    received = pickle.loads(pickle.dumps(sample_of(values))).values
    assert (received.dtype, received.float().tolist()) == (dtype, values.float().tolist())
