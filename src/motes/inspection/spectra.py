"""Fourier, wavelet and Log-Gabor views of images and feature maps (DERNet, Figures 1, 7, 9 and 10, Table 12).

Maps are float tensors, and frequencies are in cycles per cell of the map.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from motes.nn.dernet.haar import haar_dwt
from motes.nn.dernet.lge import log_gabor_filters

# The low band ends at a sixth of the spectrum's largest radius, that of its corners, and the middle band at a third.
BAND_EDGES = (math.sqrt(0.5) / 6, math.sqrt(0.5) / 3)
EDGE_ANGLES = (0, 45, 90, 135)


def power_spectrum(maps: Tensor) -> Tensor:
    """The energy of (C, H, W) at each frequency, summed over the channels: (H, W), with zero frequency at the centre.

    The mean is left out, so the result adds up to the squared deviations from each channel's mean.
    """
    width = maps.shape[2]
    # Any constant may go. Taking a map's own value leaves exactly nothing of a flat one.
    half = torch.fft.rfft2(maps - maps[:, :1, :1], norm="ortho")
    power = torch.view_as_real(half).square().sum(0).sum(-1)
    power[0, 0] = 0
    mirrored = power[:, 1 : (width + 1) // 2].flip(0, 1).roll(1, 0)
    return torch.fft.fftshift(torch.cat([power, mirrored], 1))


def frequencies(length: int) -> Tensor:
    """Those of the rows or columns of a `power_spectrum`."""
    return (torch.arange(length, dtype=torch.float64) - length // 2) / length


def band_shares(maps: Tensor) -> Tensor | None:
    """The shares (3,) of the energy of (C, H, W) in the low, middle and high bands. None if it has no energy."""
    power = power_spectrum(maps).double()
    if not 0 < (total := float(power.sum())) < math.inf:
        return None
    radii = torch.hypot(frequencies(power.shape[0])[:, None], frequencies(power.shape[1]))
    bands = torch.bucketize(radii, radii.new_tensor(BAND_EDGES))
    return torch.bincount(bands.flatten(), power.flatten(), 3) / total


def wavelet_energy(image: Tensor) -> Tensor:
    """The energy of the three high Haar bands of (H, W): (H // 2, W // 2)."""
    height, width = (side // 2 * 2 for side in image.shape)  # Padding would look like an edge.
    return haar_dwt(image[None, None, :height, :width])[1][0].square().sum(0)


def log_gabor_responses(image: Tensor) -> Tensor:
    """LGE's filters (Eq. 18) on (H, W): (4, H, W), for edges at `EDGE_ANGLES` degrees anticlockwise from level."""
    filters = log_gabor_filters(len(EDGE_ANGLES), 1).transpose(0, 1).to(image)
    return F.conv2d(F.pad(image[None], (1, 1, 1, 1), "replicate"), filters)


# Each transform, and its operations for each of n pixels: the textbook count for an FFT, eight sums and four halvings
# for a 2x2 block, and nine multiply-adds a filter.
TRANSFORMS: dict[str, tuple[Callable[[Tensor], object], Callable[[int], float]]] = {
    "FFT": (torch.fft.fft2, lambda n: 5 * math.log2(n)),
    "Wavelet": (lambda image: haar_dwt(image[None, None]), lambda n: 3),
    "Log-Gabor": (log_gabor_responses, lambda n: 18 * len(EDGE_ANGLES)),
}


def heat(maps: Tensor) -> Tensor:
    """How far each cell of (C, H, W) is from the mean cell: (H, W), the root mean square over the channels."""
    return (maps - maps.mean((1, 2), keepdim=True)).square().mean(0).sqrt()


def principal_components(maps: Tensor, count: int = 3) -> Tensor:
    """(C, H, W) along the directions in which its cells differ most: (count, H, W), each with its longer tail up."""
    cells = F.pad(maps.flatten(1), (0, 0, 0, max(0, count - len(maps))))
    cells = cells - cells.mean(1, keepdim=True)
    directions = torch.linalg.eigh((cells @ cells.T).double())[1][:, -count:].flip(1)
    components = directions.T.to(cells) @ cells
    signs = torch.where(components.pow(3).sum(1, keepdim=True) < 0, -1, 1)
    return (components * signs).unflatten(1, maps.shape[1:])
