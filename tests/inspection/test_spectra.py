import math

import numpy as np
import pytest
import pywt
import torch
from hypothesis import given
from hypothesis import strategies as st

from motes.inspection import figures, spectra
from motes.inspection.inspection import transform_costs
from motes.inspection.windows import View
from motes.io.reader import Window

SIDES = st.integers(2, 24)


def grating(down, across, shape=(60, 100)):
    """Of so many cycles a pixel down the rows and across the columns."""
    rows, columns = np.indices(shape)
    return torch.from_numpy(np.cos(2 * np.pi * (down * rows + across * columns) + 0.3))


def noise(*shape):
    return np.random.default_rng(0).normal(3, 1, shape)


@given(SIDES, SIDES)
def test_the_spectrum_is_numpys_and_holds_all_the_variance(height, width):
    maps = noise(3, height, width)
    centred = maps - maps.mean((1, 2), keepdims=True)
    power = spectra.power_spectrum(torch.from_numpy(maps)).numpy()
    assert power == pytest.approx(np.fft.fftshift(np.square(np.abs(np.fft.fft2(centred, norm="ortho"))).sum(0)))
    assert power.sum() == pytest.approx(np.square(centred).sum())
    assert spectra.frequencies(width).numpy() == pytest.approx(np.fft.fftshift(np.fft.fftfreq(width)))


@given(SIDES, SIDES)
def test_bands_part_at_a_sixth_and_a_third_of_the_largest_radius(height, width):
    maps = noise(2, height, width)
    power = np.square(np.abs(np.fft.fft2(maps))).sum(0)
    power[0, 0] = 0
    radii = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.fftfreq(width)) / np.hypot(0.5, 0.5) - 1e-9
    expected = np.histogram(radii, (-1, 1 / 6, 1 / 3, 2), weights=power)[0] / power.sum()
    assert spectra.band_shares(torch.from_numpy(maps)).numpy() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("down", "across", "band"),
    [(0, 0.11, 0), (0, 0.12, 1), (0, 0.23, 1), (0, 0.24, 2), (0.1, 0, 0), (0.1, -0.1, 1), (0.2, 0.2, 2), (0.5, 0.5, 2)],
)
def test_a_grating_lies_wholly_in_its_band(down, across, band):
    assert spectra.band_shares(5 + grating(down, across)[None].float()).numpy() == pytest.approx(
        np.eye(3)[band], abs=1e-6
    )


def test_gratings_share_the_energy_by_their_squared_amplitudes():
    mixture = 3 * grating(0.05, 0) + 2 * grating(0, 0.2) + grating(0.25, 0.3)
    assert spectra.band_shares(mixture[None]).numpy() == pytest.approx(np.array([9, 4, 1]) / 14)


@pytest.mark.parametrize(("across", "band"), [(0.055, 0), (0.175, 1), (0.335, 2)])
def test_little_leaks_from_a_grating_that_does_not_fit_the_window(across, band):
    assert spectra.band_shares(grating(0, across)[None])[band] > 0.95


def test_a_flat_map_has_no_shares():
    assert spectra.band_shares(torch.full((3, 7, 11), 0.1)) is None


@given(SIDES, SIDES)
def test_wavelet_energy_is_pywavelets(height, width):
    image = noise(height, width)
    _, details = pywt.dwt2(image[: height // 2 * 2, : width // 2 * 2], "haar")
    assert spectra.wavelet_energy(torch.from_numpy(image)).numpy() == pytest.approx(np.square(details).sum(0))


@pytest.mark.parametrize("across", [0.02, 0.1, 0.3, 0.45])
def test_the_wavelet_passes_its_known_share_of_a_grating(across):
    image = grating(0, across)
    assert spectra.wavelet_energy(image).sum() / image.square().sum() == pytest.approx(math.sin(math.pi * across) ** 2)


# Rows run downwards, so stripes that rise to the right change along the main diagonal.
@pytest.mark.parametrize(("down", "across", "angle"), [(0.1, 0, 0), (0.1, 0.1, 45), (0, 0.1, 90), (0.1, -0.1, 135)])
def test_log_gabor_filters_answer_a_grating_as_the_equation_says(down, across, angle):
    responses = spectra.log_gabor_responses(7 + grating(down, across))[:, 1:-1, 1:-1].numpy()
    u, v = np.delete(np.indices((3, 3)).reshape(2, 9) - 1, 4, 1)
    envelope = np.exp(-np.square(np.log(np.hypot(u, v) / 0.5)) / (2 * np.log(2) ** 2))
    kernels = envelope * np.cos(np.arctan2(v, u) - np.radians(spectra.EDGE_ANGLES)[:, None])
    gains = np.abs(kernels @ np.exp(2j * np.pi * (down * u + across * v)))
    amplitudes = np.sqrt(2 * np.square(responses).mean((1, 2)))
    assert amplitudes == pytest.approx(gains, rel=0.02, abs=1e-5)
    assert spectra.EDGE_ANGLES[amplitudes.argmax()] == angle
    assert amplitudes[spectra.EDGE_ANGLES.index((angle + 90) % 180)] < 1e-5


@pytest.mark.parametrize(
    ("shape", "down", "across"), [((60, 100), 0.2, -0.35), ((45, 75), 0, 0.4), ((64, 64), 0.25, 0)]
)
def test_the_drawn_spectrum_peaks_at_the_gratings_frequency(shape, down, across):
    pixels = np.dstack([(127.5 + 100 * grating(down, across, shape).numpy()).round().astype(np.uint8)] * 3)
    view = View("grating", Window(0, 0, *shape[::-1]), pixels, None, np.zeros((*shape, 2), np.float32))
    panels = {panel.title: panel.pixels.mean(2) for panel in figures.transforms(view)}
    # The page draws its rings around the pixel at half the size, rounded down.
    peaks = (np.argwhere(panels["FFT"] > 180) - np.array(shape) // 2) / shape
    assert peaks == pytest.approx(np.array([[-down, -across], [down, across]]))
    if not (down and across):
        along, athwart = (0, 90) if down else (90, 0)
        assert panels[f"Log-Gabor, edges at {along}°"].max() > 200
        assert panels[f"Log-Gabor, edges at {athwart}°"].max() < 2


def test_the_fft_costs_what_the_papers_table_says():
    assert 1080 * 1920 * spectra.TRANSFORMS["FFT"][1](1080 * 1920) / 1e9 == pytest.approx(0.218, abs=5e-4)
    costs = {row["name"]: row for row in transform_costs(torch.rand(32, 64))}
    assert costs["Log-Gabor"]["gflops"] == pytest.approx(32 * 64 * 4 * 9 * 2 / 1e9)
    assert all(row["milliseconds"] > 0 for row in costs.values())


def test_heat_and_components_find_a_planted_spot():
    maps = torch.from_numpy(noise(6, 9, 12)).float()
    maps[:, 2, 7] -= 20
    assert spectra.heat(maps).argmax() == spectra.principal_components(maps)[0].argmax() == 2 * 12 + 7
    singular = np.linalg.svd((maps - maps.mean((1, 2), keepdim=True)).flatten(1), compute_uv=False)
    assert spectra.principal_components(maps).flatten(1).norm(dim=1).numpy() == pytest.approx(singular[:3], rel=1e-4)
    assert spectra.principal_components(maps[:1]).shape == (3, 9, 12)
