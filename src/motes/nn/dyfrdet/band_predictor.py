"""The Dynamic Band Predictor (DyFrDet, Eq. 2 to 6)."""

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from motes.nn.dyfrdet.partial_dft import PartialDFT, remembered, whole_axis

Inputs = Literal["both", "frequency", "spatial"]

# Maps are pooled to this many tokens a side.
GRID = 8
ATTENTION_WIDTH = 64
SPECTRUM_WIDTH = 32


class BandPredictor(nn.Module):
    """Predicts how far the frequency band's two edges move: (B, 2, channels), from -1 to 1.

    It starts at zero and works in float32. It reads maps (B, H, W, channels) and the real and imaginary parts of their
    spectra at the frequencies that can be suppressed, which stand for the same maps on a coarser grid.
    """

    def __init__(self, channels: int, inputs: Inputs = "both") -> None:
        super().__init__()
        self.channels, self.inputs = channels, inputs
        if inputs != "spatial":
            self.amplitude, self.phase = _across_channels(channels), _across_channels(channels)
        self.query, self.key, self.value = (_Linear(2 * channels, ATTENTION_WIDTH, bias=False) for _ in range(3))
        self.widen = _Linear(ATTENTION_WIDTH, 2 * channels, bias=False)
        self.hidden = _Linear(2 * channels, ATTENTION_WIDTH)
        self.moves = _Linear(ATTENTION_WIDTH, 2 * channels)
        for parameter in self.moves.parameters():
            nn.init.zeros_(parameter)

    def forward(self, maps: Tensor, real: Tensor, imaginary: Tensor) -> Tensor:
        asking = _tokens(self._filtered(real, imaginary) if self.inputs == "frequency" else maps, self.channels)
        answering = _tokens(self._filtered(real, imaginary), self.channels) if self.inputs == "both" else asking
        affinity = self.query(asking) @ self.key(answering).transpose(1, 2) / math.sqrt(ATTENTION_WIDTH)
        # Eq. 5 and 6. Tokens are averaged before the feed-forward network, which would otherwise grow with them.
        attended = affinity.softmax(-1).mean(1, keepdim=True) @ self.value(answering)
        summary = asking.mean(1) + self.widen(attended[:, 0])
        return self.moves(F.relu(self.hidden(summary))).tanh().reshape(summary.shape[0], 2, -1)

    def _filtered(self, real: Tensor, imaginary: Tensor) -> Tensor:
        """Eq. 2 and 3."""
        amplitude = (real * real + imaginary * imaginary).sqrt()
        # The half-angle form of atan2, which ONNX lacks.
        phase = 2 * torch.atan((amplitude - real) / (imaginary + 1e-30))
        amplitude, phase = self.amplitude(amplitude), self.phase(phase)
        coarse = PartialDFT(*(whole_axis(side, real.device) for side in real.shape[1:3]))
        return coarse.inverse(amplitude * phase.cos(), amplitude * phase.sin())


class _Linear(nn.Linear):
    """Works in its input's precision, even in a network that was cast to half."""

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.to(x.dtype), None if self.bias is None else self.bias.to(x.dtype))


def _across_channels(channels: int) -> nn.Module:
    """Without biases, which would outweigh amplitudes that shrink as a map grows."""
    first, second = _Linear(channels, SPECTRUM_WIDTH, bias=False), _Linear(SPECTRUM_WIDTH, channels, bias=False)
    return nn.Sequential(first, nn.LeakyReLU(0.1), second)


def _tokens(maps: Tensor, channels: int) -> Tensor:
    """Eq. 4: (B, GRID^2, 2 channels) the maxima and means of windows that cover the maps, each token standardised."""
    rows = _windows(maps, 1)
    maxima, means = _windows(rows.amax(2), 2).amax(3), _windows(rows.mean(2), 2).mean(3)
    return F.layer_norm(torch.cat([maxima, means], -1).flatten(1, 2).float(), [2 * channels])


def _windows(maps: Tensor, axis: int) -> Tensor:
    """Split an axis into GRID windows of one length, which overlap if they must. Adaptive pooling does not export."""
    side = maps.shape[axis]
    if not isinstance(side, int) or side % GRID:
        maps = maps.index_select(axis, _window_cells(side, maps.device))
    return maps.reshape(*maps.shape[:axis], GRID, -1, *maps.shape[axis + 1 :])


@remembered
def _window_cells(side: int, device: torch.device) -> Tensor:
    length = (side + GRID - 1) // GRID
    starts = torch.arange(GRID, device=device) * (side - length) // (GRID - 1)
    return (starts[:, None] + torch.arange(length, device=device)).flatten()
