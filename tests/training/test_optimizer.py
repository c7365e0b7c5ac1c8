import copy

import pytest
import torch
from torch import nn

from motes.training.optimizer import SGD, Muon, orthogonalise


def newton_schulz(x):
    x = x.double() / x.norm()
    for _ in range(5):
        gram = x @ x.T
        x = 3.4445 * x + (-4.7750 * gram + 2.0315 * gram @ gram) @ x
    return x.float()


@pytest.mark.parametrize("rank", [1, 4, 32])
def test_the_gram_form_equals_the_plain_iteration(rank):
    torch.manual_seed(rank)
    stacks = [torch.randn(2, 32, rank) @ torch.randn(2, rank, columns) * 1e-4 for columns in (32, 288)]
    for stack, result in zip(stacks, orthogonalise(stacks), strict=True):
        torch.testing.assert_close(result, torch.stack([newton_schulz(x) for x in stack]), atol=2e-3, rtol=0)


def test_a_zero_gradient_stays_zero():
    assert not orthogonalise([torch.zeros(1, 16, 20)])[0].any()


def steps_of_both(model, kind, oracle):
    """How three steps move each weight: under our optimiser, and under those that `oracle` makes."""
    twin, start = copy.deepcopy(model), copy.deepcopy(model)
    ours = kind(model.parameters(), weight_decay=0.1)
    theirs = oracle([x for x in twin.parameters() if x.ndim > 1], [x for x in twin.parameters() if x.ndim == 1])
    for _ in range(3):
        for mine, other in zip(model.parameters(), twin.parameters(), strict=True):
            mine.grad = torch.randn(mine.shape)
            other.grad = mine.grad.clone()
        ours.step(ours.flatten(x.grad for x in ours.parameters), torch.tensor(0.01))
        for optimiser in theirs:
            optimiser.step()
    return ([x - y for x, y in zip(m.parameters(), start.parameters(), strict=True)] for m in (model, twin))


def test_sgd_equals_torch():
    def oracle(matrices, vectors):
        groups = [{"params": matrices, "weight_decay": 0.1}, {"params": vectors}]
        return [torch.optim.SGD(groups, 0.01, 0.937, nesterov=True)]

    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 20, 3), nn.BatchNorm2d(20), nn.Conv2d(20, 20, 3), nn.Linear(5, 4))
    torch.testing.assert_close(*steps_of_both(model.to(memory_format=torch.channels_last), SGD, oracle))


def test_muon_equals_torch_as_far_as_its_bfloat16_goes():
    def oracle(matrices, vectors):
        groups = [{"params": matrices[3:], "weight_decay": 0.1}, {"params": vectors, "weight_decay": 0}]
        muon = torch.optim.Muon(matrices[:3], 0.01, 0.1, Muon.MOMENTUM, adjust_lr_fn="match_rms_adamw")
        return [muon, torch.optim.AdamW(groups, 0.01, Muon.ADAM)]

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 16), nn.Linear(16, 48), nn.Linear(64, 16), nn.Linear(16, 3))
    for ours, theirs in zip(*steps_of_both(model, Muon, oracle), strict=True):
        assert (ours - theirs).norm() < (0.03 if min(ours.shape) >= 16 and ours.ndim > 1 else 1e-4) * theirs.norm()


def test_stacks_of_different_shapes_are_orthogonalised_together_as_they_are_apart():
    torch.manual_seed(0)
    stacks = [torch.randn(shape) for shape in ((2, 16, 27), (1, 40, 48), (3, 24, 200))]
    torch.testing.assert_close(orthogonalise(stacks), [orthogonalise([x])[0] for x in stacks], atol=1e-4, rtol=0)
