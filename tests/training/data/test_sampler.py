"""The pool, the plan and the gather together: what a crop shows must be what its targets say."""

import logging

import cv2
import numpy as np
import pytest
import shapely
import torch

from motes.datasets.discovery.area import restrict
from motes.geometry.oriented import enclosing, rectangle_to_corners
from motes.models.network import IGNORED, PADDING
from motes.training.config import TrainConfig
from motes.training.data import patches
from motes.training.data.augment import render, render_by_piece
from motes.training.data.cache import ImageCache
from motes.training.data.sampler import CropSampler
from tests.made import painted, plain_card, saved_sample

CPU = torch.device("cpu")
GRID = [(x, y, x + 14, y + 10) for x in range(6, 130, 30) for y in range(4, 90, 24)]


def pool_of(samples, card=None, megabytes=100, eight_bit=True):
    card = card or plain_card()
    return ImageCache(patches.cut_patches(samples, card), card, eight_bit, megabytes, 4 * 96**2, [0], CPU)


def crops_of(pool, seed=0, oriented=False, **settings):
    recipe = TrainConfig(**{"crop": 96, "batch": 4, "scale_jitter": 1.5, "colour": 0, "upright": True} | settings)
    plan = CropSampler(pool.at(0), recipe, pool.pixels.shape[1], oriented).plan([seed])
    inputs = pool.pixels, pool.gain, pool.offset, *map(torch.from_numpy, plan[:4]), 96
    torch.testing.assert_close(render_by_piece(*inputs), crops := render(*inputs), atol=2e-3, rtol=1e-3)
    return plan, crops.numpy()


def mask_of(plan, image, rows):
    """Which pixels have their centre in one of the chosen targets."""
    y, x = np.mgrid[:96, :96] + 0.5
    mask = np.zeros((96, 96), bool)
    for cx, cy, width, height, angle in plan.rectangles[rows & (plan.images == image)]:
        local = (x - cx + 1j * (y - cy)) * np.exp(-1j * angle)
        mask |= (np.abs(local.real) <= width / 2) & (np.abs(local.imag) <= height / 2)
    return mask


def assert_targets_match(plan, crops):
    """Blending makes a white box's edge 0.5, and its corner 0.25."""
    for image, (crop,) in enumerate(crops):
        mask = mask_of(plan, image, plan.labels != PADDING)
        assert crop[mask].min(initial=1) > 0.2
        assert crop[~mask].max() < 0.55


@pytest.mark.parametrize("seed", range(3))
def test_the_gather_equals_opencv(tmp_path, seed):
    noise = np.random.default_rng(seed).integers(0, 255, (70, 110, 3), dtype=np.uint8)
    pool = pool_of([saved_sample(tmp_path / "a.png", noise[..., ::-1], GRID[:2])], plain_card(3))
    plan, crops = crops_of(pool, seed, degrees=180, upright=False)
    for piece, warp in enumerate(plan.warps):
        matrix = warp[:6].reshape(2, 3).astype(float)
        matrix[:, 2] += matrix[:, :2].sum(1) / 2 - 0.5  # OpenCV puts a pixel's centre at whole numbers.
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        expected = cv2.warpAffine(noise / np.float32(255), matrix, (96, 96), flags=flags, borderValue=(np.nan,) * 3)
        x, y = plan.seams[piece // 4].astype(int)
        part = (slice(y, None) if piece & 2 else slice(y)), (slice(x, None) if piece & 1 else slice(x))
        assert np.nanmax(np.abs(crops[piece // 4].transpose(1, 2, 0)[part] - expected[part])) < 0.04


@pytest.mark.parametrize("scale", [0.5, 1, 2])
@pytest.mark.parametrize("settings", [{}, {"upright": False}, {"mosaic": 0, "focus": 0}])
def test_targets_cover_exactly_the_objects_shown(tmp_path, scale, settings):
    sample = saved_sample(tmp_path / "a.png", painted((150, 100), GRID), GRID)
    plan, crops = crops_of(pool_of([sample], plain_card(scale=scale)), **settings)
    assert (plan.labels == 0).sum() > 5
    assert_targets_match(plan, crops)


def test_oriented_targets_turn_with_the_pixels(tmp_path):
    corners = rectangle_to_corners(np.array([(x + 20.0, y + 20, 24, 8, x + y) for x in (0, 40, 80) for y in (0, 40)]))
    fine = cv2.fillPoly(np.zeros((1280, 1920), np.uint8), np.round(corners * 16 - 0.5).astype(np.int32), 255)
    pixels = cv2.resize(fine, (120, 80), interpolation=cv2.INTER_AREA)
    sample = saved_sample(tmp_path / "a.png", pixels, enclosing(corners), corners=corners)
    plan, crops = crops_of(pool_of([sample], plain_card(oriented=True)), oriented=True, degrees=180, mosaic=0)
    for image, crop in enumerate(crops):
        assert crop[0][mask_of(plan, image, plan.labels == 0)].mean() > 0.85
        assert crop[0][~mask_of(plan, image, plan.labels != PADDING)].max() < 0.7


def test_ignored_regions_reach_the_targets_and_are_not_sought_out(tmp_path):
    sample = saved_sample(tmp_path / "a.png", painted((96, 96), []), [(10, 10, 40, 40)], [-1], [True])
    plan, _ = crops_of(pool_of([sample]), scale_jitter=1, mosaic=0, flip=False)
    assert plan.labels.tolist() == [IGNORED] * 4 + [PADDING] * 28
    np.testing.assert_allclose(plan.rectangles[:4], [[25, 25, 30, 30, 0]] * 4, atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_objects_outside_the_labelled_area_are_never_shown(tmp_path, seed):
    sample = saved_sample(tmp_path / "a.png", painted((150, 100), GRID), GRID)
    part = restrict(sample, shapely.Polygon([(0, 0), (150, 0), (0, 100)]))
    assert len(part.annotations.boxes) < len(GRID)
    plan, crops = crops_of(pool_of([part]), seed, focus=0)
    assert crops.max() > 0.99
    for image, (crop,) in enumerate(crops):
        assert crop[~mask_of(plan, image, plan.labels != PADDING)].max() < 0.55


def test_no_box_is_dropped_to_fit_the_table(tmp_path):
    corners = np.random.default_rng(0).uniform(0, 92, (5000, 2))
    sample = saved_sample(tmp_path / "a.png", painted((96, 96), []), np.hstack([corners, corners + 3]))
    plan, _ = crops_of(pool_of([sample]), scale_jitter=1, mosaic=0, batch=1)
    assert ((plan.labels == 0).sum(), len(plan.labels)) == (5000, 8192)


def test_a_large_image_is_read_in_windows_that_hold_every_object(tmp_path, monkeypatch):
    monkeypatch.setattr(patches, "LARGEST_SIDE", 400)
    boxes = [(x, y, x + 12, y + 12) for x in range(3, 880, 37) for y in range(5, 480, 41)]
    sample = saved_sample(tmp_path / "a.tif", painted((900, 500), boxes), boxes)
    pool = pool_of([sample])
    assert pool.at(0).sizes.max() == 200
    shown = [patch.objects(False)[0][:, :2] + patch.window[:2] for patch in patches.cut_patches([sample], plain_card())]
    assert len(np.unique(np.concatenate(shown), axis=0)) == len(boxes)
    assert_targets_match(*crops_of(pool))


def test_16_bits_keep_small_differences(tmp_path):
    pixels = painted((96, 96), GRID[:1], 50).astype(np.uint16) + 1050
    card = plain_card(band_means=(1050 / 65535,), band_spreads=(10 / 65535,))
    pool = pool_of([saved_sample(tmp_path / "a.png", pixels, GRID[:1])], card, eight_bit=False)
    pool.at(0)
    assert pool.pixels.float().unique().tolist() == pytest.approx([0, 5], abs=1e-3)


@pytest.fixture
def numbered_images(tmp_path):
    return [saved_sample(tmp_path / f"{i}.png", np.full((40 + i, 50), i, np.uint8), GRID[:1]) for i in range(40)]


def shown(pool, step):
    stock = pool.at(step)
    blocks = [pool.pixels[start : start + w * h] for start, (w, h) in zip(stock.starts, stock.sizes, strict=True)]
    assert [block.unique().item() + 40 for block in blocks] == stock.sizes[:, 1].tolist()
    return stock.sizes[:, 1].tolist()


def test_a_rolling_pool_depends_on_the_step_alone_and_shows_every_image(numbered_images):
    pool = pool_of(numbered_images, megabytes=0.05)
    history = [shown(pool, step) for step in range(40 * pool.period)]
    assert pool.pixels.numel() <= 0.05 * 2**20
    assert len({height for heights in history for height in heights}) == 40 > max(map(len, history))
    for start in (1, 13 * pool.period):
        resumed = pool_of(numbered_images, megabytes=0.05)
        assert [shown(resumed, step) for step in range(start, start + 9)] == history[start : start + 9]


def test_a_broken_image_is_named_once_and_left_out(numbered_images, caplog):
    broken = numbered_images[3].path
    broken.write_bytes(broken.read_bytes()[:60])
    pool = pool_of(numbered_images, megabytes=0.05)
    with caplog.at_level(logging.WARNING):
        heights = {height for step in range(80 * pool.period) for height in shown(pool, step)}
    assert len(heights) == 39
    assert caplog.text.count("3.png") == 1


def test_the_seams_make_room_for_a_large_object(tmp_path):
    box = [(200, 200, 260, 260)]
    pool = pool_of([saved_sample(tmp_path / "a.png", painted((500, 500), box), box)])
    plan, _ = crops_of(pool, batch=20, focus=1, scale_jitter=1)
    whole = (plan.labels == 0) & (plan.rectangles[:, 2:4] > 59.9).all(1)
    assert set(plan.images[whole]) == set(range(20))


def test_background_pieces_go_on_hard_negatives_without_making_them_targets(tmp_path):
    spot = [[700, 300, 720, 320]]
    sample = saved_sample(tmp_path / "a.png", painted((900, 900), spot), [])
    pool = pool_of([sample], plain_card(scale=0.5))
    config = TrainConfig(crop=96, batch=4, scale_jitter=1, colour=0, hard_negatives=1)
    plan = CropSampler(pool.at(0), config, 1, False, hard_negatives={sample.name: spot}).plan([0])
    crops = render(pool.pixels, pool.gain, pool.offset, *map(torch.from_numpy, plan[:4]), 96)
    assert crops.sum() == pytest.approx(16 * 10**2, rel=0.05)
    assert (plan.labels == PADDING).all()
