"""Made-up inputs and a stand-in detector, for tests that need to know the right answer."""

from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import torch

from motes.checkpoint.card import ModelCard
from motes.datasets.dataset import Annotations, Sample
from motes.geometry.candidates import Candidates
from motes.inference.backends.base import Backend
from motes.inference.detector import Detector

# A network and batch that take a few hundredths of a second a step.
SMALL = {"stem": 8, "widths": (16, 24, 32, 32), "depths": (1, 1, 0, 0), "hidden": 16, "crop": 64, "batch": 8}


def plain_card(bands=1, classes=("thing",), **changes):
    """A card under which the network sees values from 0 to 1."""
    count = len(classes)
    fields = {"architecture": {}, "band_means": (0.0,) * bands, "band_spreads": (1.0,) * bands} | changes
    return ModelCard(classes=tuple(classes), class_ids=tuple(range(count)), **{"thresholds": (0.25,) * count} | fields)


def hasten_norms(network, momentum=1.0):
    """Let each BatchNorm take this share of its statistics from the next batch. Returns the norms."""
    norms = [layer for layer in network.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = momentum
    return norms


def painted(size, boxes, value=255):
    """A black (H, W) picture with filled boxes."""
    pixels = np.zeros(size[::-1], np.uint8)
    for x1, y1, x2, y2 in np.asarray(boxes, int).reshape(-1, 4):
        pixels[y1:y2, x1:x2] = value
    return pixels


def saved_sample(path, pixels, boxes, labels=None, ignored=None, corners=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, pixels)[1].tobytes())
    boxes = np.asarray(boxes, float).reshape(-1, 4)
    labels = np.zeros(len(boxes), int) if labels is None else np.asarray(labels)
    ignored = np.zeros(len(boxes), bool) if ignored is None else np.asarray(ignored)
    return Sample(path, path.name, pixels.shape[1::-1], Annotations(boxes, labels, ignored, corners))


def write_raster(path, pixels, resolution, **options):
    """A one-band GeoTIFF in UTM 33N, whose top left corner is at 500,000 east and 5,000,000 north."""
    import rasterio

    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(resolution, 0, 500000, 0, -resolution, 5000000)}
    with rasterio.open(path, "w", "GTiff", *pixels.shape[::-1], 1, dtype=pixels.dtype, **place, **options) as file:
        file.write(pixels, 1)
    return path


class BlobFinder(Backend):
    """Finds the bright regions of the first band, as far as a tile shows them, and moves each by up to `jitter` px."""

    def __init__(self, jitter=0.0, tile=2048):
        self.jitter, self.info = jitter, replace(self.info, tile=tile)
        self.random = np.random.default_rng(0)
        self.shapes = []

    def submit(self, batch, threshold):
        return partial(self, torch.from_numpy(batch), threshold)

    def __call__(self, images, threshold):
        self.shapes += [tuple(images.shape[2:])] * len(images)
        rows = [np.zeros((0, 5))]
        for position, image in enumerate(images):
            found = cv2.connectedComponentsWithStats((image[0] > 0.5).numpy().astype(np.uint8), connectivity=4)[2][1:]
            centres = found[:, :2] + found[:, 2:4] / 2 + self.random.uniform(-1, 1, (len(found), 2)) * self.jitter
            rows.append(np.column_stack([np.full(len(found), position), centres, found[:, 2:4]]))
        table = torch.from_numpy(np.concatenate(rows)).float()
        scores = torch.from_numpy(self.random.uniform(0.6, 0.9, len(table))).float()
        return Candidates(table[:, 0].long(), table[:, 1:], scores, torch.zeros(len(table), dtype=torch.long))


def stand_in(jitter=0.0, tile=2048, **card):
    """A perfect detector of white boxes on black."""
    return Detector(BlobFinder(jitter, tile), plain_card(**card), "the stand-in")


def assert_same_boxes(found, expected, within):
    """Each expected box is found once, and nothing else."""
    found, expected = np.asarray(found, float).reshape(-1, 4), np.asarray(expected, float).reshape(-1, 4)
    assert len(found) == len(expected)
    if len(found):
        assert np.abs(found[None] - expected[:, None]).max(2).min(1).max() <= within
