"""DyFrDet's equations as the paper writes them, on complex FFTs of maps (B, C, H, W)."""

import math
from fractions import Fraction

import torch
from torch.nn import functional as F

from motes.nn.dyfrdet.band_predictor import GRID


def fourier(p):
    """Eq. 1, term by term."""
    x, y = (torch.arange(side, dtype=torch.float64) for side in p.shape[2:])
    turns = (x[:, None] * x / len(x))[:, None, :, None] + (y[:, None] * y / len(y))[None, :, None, :]
    return torch.einsum("bcxy,uvxy->bcuv", p.to(torch.complex128), torch.exp(-2j * math.pi * turns))


def mask(height, width, alpha_1, alpha_2, kind):
    """Eq. 7, (B, C, H, W), from edges (B, C). A thousandth of a bin settles ties as exact arithmetic would."""
    alpha_1, alpha_2 = alpha_1[..., None, None], alpha_2[..., None, None]
    y, x = torch.arange(height, device=alpha_1.device)[:, None], torch.arange(width, device=alpha_1.device)
    if kind == "physical":
        y, x, alpha_2 = torch.minimum(y, height - y), torch.minimum(x, width - x), alpha_2 / 2
    low = (x < alpha_1 * width - 1e-3) & (y < alpha_1 * height - 1e-3)
    high = (x > alpha_2 * width + 1e-3) & (y > alpha_2 * height + 1e-3)
    return (~(low | high)).float()


def suppress(p, alpha_1, alpha_2, beta, kind, spectrum=None):
    """Eq. 8, and back to space."""
    spectrum = torch.fft.fft2(p) if spectrum is None else spectrum
    kept = mask(*p.shape[2:], alpha_1, alpha_2, kind)
    return torch.fft.ifft2(spectrum - beta * (spectrum * (1 - kept))).real


def within_reach(spectrum, options):
    """Without the rows and columns that no edge can get to."""
    limit = Fraction(str(options.band_limit))
    for axis in (2, 3):
        side = spectrum.shape[axis]
        cycles = [Fraction(min(k, side - k), side) for k in range(side)]
        near = [u < limit or (options.mask == "physical" and u > (1 - limit) / 2) for u in cycles]
        spectrum = spectrum.index_select(axis, torch.tensor(near, device=spectrum.device).nonzero()[:, 0])
    return spectrum


def pooled(maps):
    """Eq. 4, (B, tokens, 2 C), with each token standardised."""
    sides = [(side, math.ceil(side / GRID)) for side in maps.shape[2:]]
    rows, columns = ([slice(at := i * (side - n) // (GRID - 1), at + n) for i in range(GRID)] for side, n in sides)
    windows = [maps[:, :, down, across] for down in rows for across in columns]
    tokens = torch.stack([torch.cat([x.amax((2, 3)), x.mean((2, 3))], 1) for x in windows], 1)
    return F.layer_norm(tokens, tokens.shape[-1:])


def predict_edges(predictor, options, p, spectrum):
    """Eq. 2 to 6: alpha_1 and alpha_2, both (B, C), with the weights of a `BandPredictor`."""
    if options.band_inputs != "spatial":
        # Adding zero turns an imaginary part of -0 into +0, and so a phase of -pi into pi.
        amplitude, phase = spectrum.abs(), torch.atan2(spectrum.imag + 0.0, spectrum.real)
        amplitude, phase = predictor.amplitude(amplitude.movedim(1, -1)), predictor.phase(phase.movedim(1, -1))
        f = torch.fft.ifft2((amplitude * torch.exp(1j * phase)).movedim(-1, 1), norm="forward").real
    p_tokens = pooled(f if options.band_inputs == "frequency" else p)
    f_tokens = pooled(p if options.band_inputs == "spatial" else f)
    q, k, v = predictor.query(p_tokens), predictor.key(f_tokens), predictor.widen(predictor.value(f_tokens))
    mixed = p_tokens + torch.softmax(q @ k.mT / math.sqrt(q.shape[-1]), -1) @ v
    first, second = predictor.moves(predictor.hidden(mixed.mean(1)).relu()).tanh().chunk(2, 1)
    low, high, limit = options.band_low, options.band_high, options.band_limit
    d_alpha_1, d_alpha_2 = first * math.log(limit / low), second * math.log(min(1 / high, high / (1 - limit)))
    return low * torch.exp(d_alpha_1), high * torch.exp(d_alpha_2)


def omega(sigma_m, rho=0.8, epsilon=0.5):
    """Eq. 12."""
    return 1.0 if sigma_m <= rho else epsilon + (1 - epsilon) * (1 - ((sigma_m - rho) / (1 - rho)) ** 2)
