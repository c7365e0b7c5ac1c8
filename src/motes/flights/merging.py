"""Which sightings in overlapping photos are of the same object.

A sighting is a ray, and its object lies on it near the ground. So each object is a Gaussian in three dimensions,
which starts from the terrain's elevation and narrows with each ray that joins it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely
from scipy import sparse
from scipy.special import expit

from motes.flights.adjustment import GPS_METRES, HEADING_DEGREES
from motes.flights.camera import Camera
from motes.flights.placing import Placement
from motes.geometry.homography import touches_edge
from motes.geometry.pairing import greedy_pairs, nearest_candidates

# Standard errors, as fractions of a box's shorter side: of its centre, and of its object's height above the terrain.
_CENTRE_ERROR = 0.08
_CUT_CENTRE_ERROR = 0.3
_HEIGHT_ERROR = 0.3
_GATE_SIGMAS = 4.0
# Objects that no photo shows together are one if they lie within this many times their length.
_REJOIN_LENGTHS = 1.5
_CANDIDATES = 6
_FALSE_POSITIVE_RECURRENCE = 0.05
_EM_ITERATIONS = 30


class Sightings(NamedTuple):
    """The S boxes of a flight, in the order of its photos.

    Attributes:
        photos: (S,) positions in the flight.
        points: (S, 3) where the ray through each centre meets the terrain.
        slopes: (S, 2) of those rays, as from `Camera.slopes`.
        sides: (S, 2) the shorter and the longer side, in metres.
        errors: (S, 2) the standard errors of `points` in metres, across the ray and in elevation.
        cut: (S,) whether the box touches the photo's edge.
    """

    photos: np.ndarray
    points: np.ndarray
    slopes: np.ndarray
    sides: np.ndarray
    errors: np.ndarray
    cut: np.ndarray


class Merged(NamedTuple):
    """The O objects of a flight.

    Attributes:
        objects: (S,) the object of each sighting.
        points: (O, 3) east, north and elevation.
        views: (O,) the photos that detected the object or had it wholly in view.
    """

    objects: np.ndarray
    points: np.ndarray
    views: np.ndarray


def sightings_of(placement: Placement, boxes: Sequence[np.ndarray]) -> Sightings:
    """From each photo's (N, 4) boxes."""
    parts = []
    for photo, (camera, found) in enumerate(zip(placement.cameras, boxes, strict=True)):
        centres = (found[:, :2] + found[:, 2:]) / 2
        points, relief = placement.terrain.hit(camera, centres)
        slopes = camera.slopes(centres)
        metres = _metres_a_pixel(camera, points)
        sides = np.sort(found[:, 2:] - found[:, :2], axis=1) * metres[:, None]
        cut = touches_edge(found, camera.size)
        across = np.where(cut, _CUT_CENTRE_ERROR * sides[:, 1], _CENTRE_ERROR * sides[:, 0])
        across = np.hypot(across, 0.7 * placement.noise[photo] * metres)
        errors = np.column_stack([across, np.hypot(relief, _HEIGHT_ERROR * sides[:, 0]) + metres])
        parts.append((np.full(len(found), photo), points, slopes, sides, errors, cut))
    return Sightings(*map(np.concatenate, zip(*parts, strict=True)))


def merge(placement: Placement, seen: Sightings, footprints: np.ndarray) -> Merged:
    """Group the sightings, with at most one from each photo in a group. `footprints` are the photos' polygons."""
    objects, points = _associate(placement, seen, footprints)
    objects, points = _rejoin(placement, seen, objects, points)
    lengths = np.zeros(len(points))
    np.maximum.at(lengths, objects, seen.sides[:, 1])
    views = np.bincount(objects, minlength=len(points))
    index, starts = shapely.STRtree(shapely.points(points[:, :2])), _starts(seen, len(footprints))
    for photo, camera in enumerate(placement.cameras):
        near = np.setdiff1d(index.query(footprints[photo]), objects[starts[photo] : starts[photo + 1]])
        pixels = camera.to_pixels(points[near])
        margins = (lengths[near] / _metres_a_pixel(camera, points[near]))[:, None] / 2
        views[near] += ((pixels > margins) & (pixels < camera.size - margins)).all(axis=1) & camera.sees_ground(pixels)
    return Merged(objects, points, views)


def confirmed(sightings: np.ndarray, views: np.ndarray) -> np.ndarray:
    """(O,) false for objects that so many photos missed that they are probably false positives.

    The flight's objects are fitted, by expectation maximisation, as a mixture of real ones, which each photo detects
    with some recall, and false ones, which seldom recur. So a detector that misses much loses nothing for that alone.
    """
    telling = views >= 3
    found, chances = sightings[telling], views[telling]

    def log_likelihood(rate: float) -> np.ndarray:
        """Binomial, less a constant, given that there is a sighting at all."""
        return np.asarray(
            found * math.log(rate) + (chances - found) * math.log1p(-rate) - np.log1p(-((1 - rate) ** chances))
        )

    recall, real = 0.7, np.full(len(found), 0.5)
    for _ in range(_EM_ITERATIONS):
        odds = (real.sum() + 1) / ((1 - real).sum() + 1)
        real = expit(math.log(odds) + log_likelihood(recall) - log_likelihood(_FALSE_POSITIVE_RECURRENCE))
        recall = (real @ found + 1) / (real @ (chances / (1 - (1 - recall) ** chances)) + 2)
    kept = np.ones(len(views), bool)
    kept[telling] = (real > 0.5) | (found > np.maximum(1, chances / 4))
    return kept


def _metres_a_pixel(camera: Camera, points: np.ndarray) -> np.ndarray:
    """(N,) on the ground at (N, 3) points, as the geometric mean of both directions."""
    depths = np.maximum((points - camera.position) @ camera.rotation[2], 1e-3)
    return np.asarray(depths / camera.focal * np.sqrt(depths / np.maximum(camera.height - points[:, 2], 1e-3)))


def _starts(seen: Sightings, photos: int) -> np.ndarray:
    return np.searchsorted(seen.photos, np.arange(photos + 1))


def _associate(placement: Placement, seen: Sightings, footprints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Match each photo in turn to the objects of its block so far. Returns (S,) objects and their (O, 3) points."""
    count, starts = len(seen.photos), _starts(seen, len(footprints))
    # An object is kept in the row of its first sighting.
    objects, means, covariances = np.full(count, -1), seen.points.copy(), np.zeros((count, 3, 3))
    rays = np.column_stack([-seen.slopes, np.ones(count)]) * seen.errors[:, 1:]
    covariances[:] = rays[:, :, None] * rays[:, None] + np.diag([1, 1, 0]) * seen.errors[:, :1, None] ** 2
    index = shapely.STRtree(footprints)
    # Boxes that the edge cuts have wrong centres, so they choose after all the others.
    for cut in (False, True):
        for photo, camera in enumerate(placement.cameras):
            rows = starts[photo] + np.flatnonzero(seen.cut[starts[photo] : starts[photo + 1]] == cut)
            if not len(rows):
                continue
            others = index.query(footprints[photo])
            others = others[placement.blocks[others] == placement.blocks[photo]]
            known = np.hstack([objects[starts[other] : starts[other + 1]] for other in [photo, *others]])
            known = np.setdiff1d(known, np.append(objects[starts[photo] : starts[photo + 1]], -1))
            # Compared as slopes from this camera, where an error of elevation does not hide a candidate.
            slopes = (means[known, :2] - camera.position[:2]) / (camera.height - means[known, 2:])
            near, candidates = nearest_candidates(seen.slopes[rows], slopes, _CANDIDATES)
            near, candidates = rows[near], known[candidates]
            _, spreads, misses = _innovation(seen, near, means[candidates], covariances[candidates])
            distances = (misses * np.linalg.solve(spreads, misses[..., None])[..., 0]).sum(axis=1)
            within, costs = distances < _GATE_SIGMAS**2, distances + np.linalg.slogdet(spreads)[1]
            matched, partners = greedy_pairs(near[within], candidates[within], costs[within])
            objects[rows] = rows
            objects[matched] = partners
            shared, spreads, misses = _innovation(seen, matched, means[partners], covariances[partners])
            gains = np.linalg.solve(spreads, shared).mT
            means[partners] += (gains @ misses[..., None])[..., 0]
            covariances[partners] -= gains @ shared
    firsts, objects = np.unique(objects, return_inverse=True)
    return objects, means[firsts]


def _innovation(
    seen: Sightings, rows: np.ndarray, means: np.ndarray, covariances: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The Kalman filter's H P (N, 2, 3), S (N, 2, 2) and y (N, 2), for rays that should pass through objects."""
    along = np.concatenate([np.broadcast_to(np.eye(2), (len(rows), 2, 2)), seen.slopes[rows, :, None]], axis=2)
    shared = along @ covariances
    spreads = shared @ along.mT + np.eye(2) * seen.errors[rows, :1, None] ** 2
    return shared, spreads, (along @ (seen.points[rows] - means)[..., None])[..., 0]


def _rejoin(
    placement: Placement, seen: Sightings, objects: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Join nearby objects that no photo shows together: one that moved a little, or that two blocks each hold."""
    count = len(points)
    sightings = np.bincount(objects, minlength=count)
    shown = sparse.csr_array((np.ones(len(objects), bool), (objects, seen.photos)), (count, len(placement.cameras)))
    blocks, lengths, offsets = np.zeros(count, int), np.zeros(count), np.zeros(count)
    blocks[objects] = placement.blocks[seen.photos]
    np.maximum.at(lengths, objects, seen.sides[:, 1])
    positions = np.array([camera.position[:2] for camera in placement.cameras])
    offsets[objects] = np.linalg.norm(seen.points[:, :2] - positions[seen.photos], axis=1)
    loose = np.hypot(GPS_METRES, math.radians(HEADING_DEGREES) * offsets)

    first, second = nearest_candidates(points[:, :2], points[:, :2], 3 * _CANDIDATES)
    distances = np.linalg.norm(points[first, :2] - points[second, :2], axis=1)
    reach = _REJOIN_LENGTHS * np.maximum(lengths[first], lengths[second])
    reach += (blocks[first] != blocks[second]) * 3 * np.hypot(loose[first], loose[second])
    near = np.flatnonzero((distances < reach) & (first != second))
    near = near[shown[first[near]].multiply(shown[second[near]]).sum(axis=1) == 0]
    near = near[np.argsort(distances[near], stable=True)]

    groups: dict[int, list[int]] = {}
    for one, other in zip(first[near].tolist(), second[near].tolist(), strict=True):
        both = groups.get(one, [one]) + groups.get(other, [other])
        photos = np.hstack([shown.indices[shown.indptr[member] : shown.indptr[member + 1]] for member in both])
        if len(np.unique(photos)) == len(photos):
            groups |= dict.fromkeys(both, both)
    leaders = np.arange(count)
    for member, group in groups.items():
        leaders[member] = max(group, key=sightings.__getitem__)
    leaders, renumbered = np.unique(leaders, return_inverse=True)
    return renumbered[objects], points[leaders]
