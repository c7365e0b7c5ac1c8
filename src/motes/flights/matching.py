"""Tie points: places on the ground that two photos both show."""

import math
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import Delaunay, KDTree

from motes.flights.camera import Camera
from motes.geometry.homography import match_descriptors
from motes.io.images import open_image

_MAX_WORKING_PIXELS = 800_000
_KEYPOINTS = 900
_GRID_SIDE = 10
_PATCH = 21
_MIN_MATCHES = 12
_MIN_PATTERN_MATCHES = 6
# How far a match may be from the similarity transform between two photos, as a fraction of their flying height.
_TOLERANCE = 0.02
# What stands higher or lower than the rest is displaced along the baseline, by up to this fraction of it.
_MAX_PARALLAX = 0.6
_GPS_SLACK_METRES = 20.0


class Features(NamedTuple):
    """Points of one photo.

    Attributes:
        pixels: (N, 2).
        descriptors: (N, D), as bits (uint8) for keypoints and as lengths (float32) for patterns of objects.
        noise: the standard error of `pixels`.
    """

    pixels: np.ndarray
    descriptors: np.ndarray
    noise: float


NO_FEATURES = Features(np.zeros((0, 2)), np.zeros(0), 1.0)


class Link(NamedTuple):
    """Two photos that overlap. Vectors on the ground are complex: east + i north, under each photo's first guess.

    Attributes:
        rows: (N, 2) positions of the matches among the features of `first` and of `second`.
        turn: a unit number that takes a vector of `second` to the same vector of `first`.
        baseline: where `second` was taken from, as `first` sees it.
    """

    first: int
    second: int
    rows: np.ndarray
    turn: complex
    baseline: complex


def image_features(path: Path, camera: Camera) -> Features:
    """ORB keypoints, found in a view from straight above so that tilted photos match too. Raises ImageError."""
    shrink = 2 ** max(0, math.ceil(math.log(math.prod(camera.size) / _MAX_WORKING_PIXELS, 4)))
    size = max(1, camera.size[0] // shrink), max(1, camera.size[1] // shrink)
    with open_image(path) as reader:
        values = reader.read(size=size).values
    grey = cv2.normalize(values[..., min(1, values.shape[2] - 1)], np.empty(0), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    # OpenCV counts from the centre of the first pixel.
    step_x, step_y = np.divide(camera.size, size)
    to_photo = np.array([(step_x, 0, step_x / 2), (0, step_y, step_y / 2), (0, 0, 1)])
    if camera.rotation[2, 2] > -math.cos(math.radians(10)):
        to_view, size = _view_from_above(camera, math.prod(size))
        grey = cv2.warpPerspective(grey, to_view @ to_photo, size, borderMode=cv2.BORDER_REPLICATE)
        to_photo = np.linalg.inv(to_view)
    orb = cv2.ORB.create(3 * _KEYPOINTS, 1.3, 3, _PATCH // 2 + 2, 0, 2, cv2.ORB_FAST_SCORE, _PATCH, 10)
    keypoints = orb.detect(grey) if min(size) > 2 * _PATCH else ()
    if keypoints:
        strengths = np.array([keypoint.response for keypoint in keypoints])
        ranks = ranks_in_grid(np.asarray(cv2.KeyPoint.convert(keypoints)) / size, strengths, _GRID_SIDE)
        keypoints, descriptors = orb.compute(grey, [keypoints[row] for row in np.argsort(ranks)[:_KEYPOINTS]])
    if not keypoints:
        return NO_FEATURES
    pixels = cv2.perspectiveTransform(np.asarray(cv2.KeyPoint.convert(keypoints), float)[None], to_photo)[0]
    inside = ((pixels > 0) & (pixels < camera.size)).all(axis=1) & camera.sees_ground(pixels)
    return Features(pixels[inside], descriptors[inside], shrink)


def pattern_features(boxes: np.ndarray, camera: Camera) -> Features:
    """Objects, each described by the distances to its three nearest neighbours: all there is on sand or snow."""
    pixels = (boxes[:, :2] + boxes[:, 2:]).astype(float) / 2
    pixels = pixels[camera.sees_ground(pixels)]
    if len(pixels) < _MIN_PATTERN_MATCHES:
        return NO_FEATURES
    ground = camera.to_ground(pixels)
    distances = KDTree(ground).query(ground, [2, 3, 4])[0]
    return Features(pixels, distances.astype(np.float32), max(1.0, np.median(boxes[:, 2:] - boxes[:, :2]) / 10))


def ranks_in_grid(points: np.ndarray, merits: np.ndarray, side: int) -> np.ndarray:
    """(N,) each point's rank by merit, from 0, in its cell of a grid over the unit square."""
    cells = np.clip(points * side, 0, side - 1).astype(int) @ (1, side)
    order = np.lexsort((-merits, cells))
    ranks = np.empty(len(points), int)
    ranks[order] = np.arange(len(points)) - np.searchsorted(cells[order], cells[order])
    return ranks


def neighbours(centres: np.ndarray, reach: np.ndarray) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
    """Pairs of photos to match, a few a photo, and further pairs to try where those leave the flight in pieces.

    The first are the sides of a Delaunay triangulation, which joins strips however close a strip's own photos are.

    Args:
        centres: (N, 2) of the ground that each photo shows, in the order of taking.
        reach: (N,) how far that ground extends.
    """
    count = len(centres)
    chosen = np.column_stack([np.arange(count - 1), np.arange(1, count)])
    if count > 3:
        triangles = Delaunay(centres - centres.mean(axis=0), qhull_options="QJ").simplices
        chosen = np.vstack([chosen, triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)])
    nearest = KDTree(centres).query(centres, range(1, min(count, 9) + 1))[1]
    further = np.column_stack([np.indices(nearest.shape)[0].ravel(), nearest.ravel()])

    def overlapping(pairs: np.ndarray) -> set[tuple[int, int]]:
        near = np.linalg.norm(centres[pairs[:, 0]] - centres[pairs[:, 1]], axis=1) < 0.8 * reach[pairs].sum(axis=1)
        return {(first, second) for first, second in np.sort(pairs[near]).tolist() if first != second}

    first_choice = overlapping(chosen)
    return sorted(first_choice), sorted(overlapping(further) - first_choice)


def link(first: int, second: int, cameras: list[Camera], features: list[Features]) -> Link | None:
    """The matches between two photos, or None if too few agree. The cameras' headings may be wholly wrong."""
    one, other = features[first], features[second]
    if min(len(one.pixels), len(other.pixels)) < _MIN_PATTERN_MATCHES:
        return None
    if one.descriptors.dtype == np.uint8:
        rows, least = match_descriptors(one.descriptors, other.descriptors), _MIN_MATCHES
    else:
        rows = np.column_stack([np.arange(len(one.pixels)), KDTree(other.descriptors).query(one.descriptors)[1]])
        least = _MIN_PATTERN_MATCHES + len(rows) // 50
    if len(rows) < least:
        return None
    here = cameras[first].slopes(one.pixels[rows[:, 0]]) * cameras[first].height
    there = cameras[second].slopes(other.pixels[rows[:, 1]]) * cameras[second].height
    tolerance = _TOLERANCE * cameras[first].height * max(cameras[first].size) / cameras[first].focal / 1.5
    matrix, inliers = cv2.estimateAffinePartial2D(there, here, ransacReprojThreshold=tolerance, maxIters=1000)
    if matrix is None or len(np.unique(rows[inliers.ravel() > 0, 1])) < least:
        return None
    factor, baseline = complex(*matrix[:, 0]), complex(*matrix[:, 2])
    by_gps = math.dist(cameras[first].position[:2], cameras[second].position[:2])
    # A repeating pattern, such as rows of panels, also matches where it should not.
    if not 0.6 < abs(factor) < 1.6 or abs(abs(baseline) - by_gps) > _GPS_SLACK_METRES + by_gps / 2:
        return None
    errors = (here - there @ matrix[:, :2].T - matrix[:, 2]) @ (1, 1j) * np.exp(-1j * np.angle(baseline))
    kept = (abs(errors.imag) < tolerance) & (abs(errors.real) < tolerance + _MAX_PARALLAX * abs(baseline))
    return Link(first, second, rows[kept], factor / abs(factor), baseline)


def _view_from_above(camera: Camera, pixels: int) -> tuple[np.ndarray, tuple[int, int]]:
    """The homography from a photo to a level view of about as many `pixels`, and that view's size."""
    east, north = camera.rotation[0, :2] / max(np.linalg.norm(camera.rotation[0, :2]), 1e-9)
    axes = np.array([(east, north), (north, -east)])
    outline = camera.slopes(camera.outline()) @ axes.T
    low, span = outline.min(axis=0), np.maximum(np.ptp(outline, axis=0), 1e-3)
    zoom = math.sqrt(pixels / span.prod())
    rays = camera.rotation.T @ [(1, 0, -camera.size[0] / 2), (0, 1, -camera.size[1] / 2), (0, 0, camera.focal)]
    to_view = np.vstack([zoom * np.column_stack([axes, low]), (0, 0, -1)]) @ rays
    return to_view, (math.ceil(span[0] * zoom), math.ceil(span[1] * zoom))
