"""The Label Disambiguation Module (DyFrDet, section 3.2): boxes as Gaussians, whose spread is their uncertainty."""

from itertools import pairwise

import torch
from torch import Tensor, nn

# The loss's gradient grows as 1 / sigma^2, so one large error at a sigma near zero would wreck a step.
LEAST_SIGMA = 0.05


class Spread(nn.Module):
    """Sigma (..., coordinates), in float32 from LEAST_SIGMA to 1, from features (..., hidden) and their mean."""

    def __init__(self, coordinates: int, hidden: int) -> None:
        super().__init__()
        self.embed = _layers(coordinates, hidden, hidden, hidden)
        self.join = _layers(2 * hidden, hidden)
        self.sigma = _near_zero(nn.Linear(hidden, coordinates))

    def forward(self, features: Tensor, mean: Tensor) -> Tensor:
        # The mean is detached so that it moves to fit the label, and not to explain sigma.
        joined = self.join(torch.cat([features, self.embed(mean.detach().to(features.dtype))], -1))
        return LEAST_SIGMA + (1 - LEAST_SIGMA) * self.sigma(joined).float().sigmoid()


class LDM(nn.Module):
    """A regression head that maps features (..., inputs) to a mean and a sigma, both (..., coordinates) in float32.

    Sigma stays below 1, so targets should be scaled to make 1 a gross error.
    """

    def __init__(self, inputs: int, coordinates: int = 4, hidden: int = 1024) -> None:
        super().__init__()
        self.trunk = _layers(inputs, hidden, hidden)
        self.mean = nn.Sequential(*_layers(hidden, hidden, hidden), _near_zero(nn.Linear(hidden, coordinates)))
        self.spread = Spread(coordinates, hidden)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        features = self.trunk(features)
        mean = self.mean(features).float()
        return mean, self.spread(features, mean)


def ambiguity_weight(sigma: Tensor, rho: float = 0.8, epsilon: float = 0.5) -> Tensor:
    """Eq. 12, from (..., coordinates) to (...): 1 until a box's largest sigma is `rho`, and `epsilon` when it is 1.

    It has no gradient, or a network could lower its loss just by claiming uncertainty.
    """
    excess = ((sigma.detach().amax(-1) - rho) / (1 - rho)).clamp(0, 1)
    return 1 - (1 - epsilon) * excess.square()


def ldm_loss(mean: Tensor, sigma: Tensor, target: Tensor) -> Tensor:
    """The loss (...) of each box, from three (..., coordinates): Eq. 11 for each coordinate, weighted by Eq. 12.

    It is half the Gaussian's negative log-likelihood, minus a constant, and falls below zero as the fit improves.
    """
    divergence = ((target - mean) / sigma).square() + 2 * sigma.log()
    return ambiguity_weight(sigma) * divergence.sum(-1) / 4


def _layers(*widths: int) -> nn.Sequential:
    layers = nn.Sequential()
    for inputs, outputs in pairwise(widths):
        linear = nn.Linear(inputs, outputs)
        # torch's own initialisation shrinks the signal 2.4 times a layer, and there are up to eight.
        nn.init.kaiming_uniform_(linear.weight, nonlinearity="relu")
        nn.init.zeros_(linear.bias)
        layers.extend([linear, nn.ReLU(inplace=True)])
    return layers


def _near_zero(layer: nn.Linear) -> nn.Linear:
    nn.init.normal_(layer.weight, std=0.001)
    nn.init.zeros_(layer.bias)
    return layer
