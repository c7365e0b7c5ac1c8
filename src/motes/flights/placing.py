"""From the tags' guesses to cameras that agree with each other."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from motes.flights.adjustment import Guess, Observations, adjust, align
from motes.flights.camera import Camera
from motes.flights.matching import (
    NO_FEATURES,
    Features,
    Link,
    image_features,
    link,
    neighbours,
    pattern_features,
    ranks_in_grid,
)
from motes.flights.terrain import Terrain
from motes.utils.prefetch import prefetch

# The adjustment takes the longest track in each cell of a grid over each photo.
_GRID_SIDE = 6


class Placement(NamedTuple):
    """The refined cameras of one flight.

    Attributes:
        blocks: (N,) equal for photos that matches join, directly or through others. Only GPS relates two blocks.
        noise: (N,) how many pixels apart two photos of a block may put one place.
    """

    cameras: list[Camera]
    blocks: np.ndarray
    noise: np.ndarray
    terrain: Terrain


def place(
    guesses: Sequence[Guess], paths: Sequence[Path], boxes: Sequence[np.ndarray], progress: Callable[[float], None]
) -> Placement:
    """Match neighbouring photos by their texture or, failing that, by the pattern of their `boxes`, and adjust."""
    cameras, workers = [guess.camera for guess in guesses], os.process_cpu_count() or 1
    outlines = [camera.to_ground(camera.outline()) for camera in cameras]
    centres = np.array([camera.to_ground(np.divide(camera.size, 2)) for camera in cameras])
    reach = np.array([np.linalg.norm(x - centre, axis=1).max() for x, centre in zip(outlines, centres, strict=True)])
    pairs, further = neighbours(centres, reach)

    keypoints = []
    paired = set(np.ravel(pairs + further).tolist())

    def read(row: int) -> Features:
        return image_features(paths[row], cameras[row]) if row in paired else NO_FEATURES

    for found in prefetch(read, range(len(paths)), workers, workers):
        keypoints.append(found)
        progress(0.5 * len(keypoints) / len(paths))
    by_texture: list[Link] = []
    for done, match in enumerate(prefetch(lambda pair: link(*pair, cameras, keypoints), pairs, workers, 4 * workers)):
        by_texture += [match] if match else []
        progress(0.5 + 0.3 * done / len(pairs))
    blocks = _blocks(by_texture, len(cameras))
    by_texture += filter(None, (link(a, b, cameras, keypoints) for a, b in further if blocks[a] != blocks[b]))
    blocks = _blocks(by_texture, len(cameras))
    patterns = [pattern_features(found, camera) for found, camera in zip(boxes, cameras, strict=True)]
    by_pattern = list(
        filter(None, (link(a, b, cameras, patterns) for a, b in pairs + further if blocks[a] != blocks[b]))
    )

    links, noise = by_texture + by_pattern, np.array([found.noise for found in keypoints], float)
    seen = _tracks([(keypoints, by_texture), (patterns, by_pattern)])
    if not len(seen.points):
        return Placement(cameras, np.arange(len(cameras)), noise, Terrain(np.zeros((0, 3)), 0))
    cameras = adjust(guesses, align(guesses, links), _thinned(seen, cameras))
    return Placement(cameras, _blocks(links, len(cameras)), noise, Terrain.triangulate(cameras, seen))


def _components(edges: np.ndarray, count: int) -> np.ndarray:
    graph = sparse.coo_array((np.ones(len(edges), bool), tuple(edges.T)), (count, count))
    return np.asarray(connected_components(graph, directed=False)[1], int)


def _blocks(links: Sequence[Link], count: int) -> np.ndarray:
    return _components(np.array([match[:2] for match in links], int).reshape(-1, 2), count)


def _tracks(kinds: Sequence[tuple[list[Features], list[Link]]]) -> Observations:
    """Chain the matches of each kind of feature into points, in the order of the photos."""
    photos, pixels, noise, edges, count = [], [], [], [np.zeros((0, 2), int)], 0
    for features, links in kinds:
        sizes = [len(found.pixels) for found in features]
        starts = count + np.cumsum([0, *sizes])
        photos.append(np.repeat(np.arange(len(features)), sizes))
        noise.append(np.repeat([found.noise for found in features], sizes))
        pixels += [found.pixels for found in features]
        edges += [match.rows + starts[[match.first, match.second]] for match in links]
        count = starts[-1]
    seen = Observations(np.hstack(photos), _components(np.vstack(edges), count), np.vstack(pixels), np.hstack(noise))
    rows = np.flatnonzero(np.bincount(seen.points)[seen.points] > 1)
    seen = seen.select(rows[np.argsort(seen.photos[rows], stable=True)])
    # A chain that passes through a photo twice holds a false match.
    _, rows, repeats = np.unique(seen.points * len(kinds[0][0]) + seen.photos, return_index=True, return_counts=True)
    return seen.select(~np.isin(seen.points, seen.points[rows[repeats > 1]]))


def _thinned(seen: Observations, cameras: Sequence[Camera]) -> Observations:
    lengths = np.bincount(seen.points)[seen.points]
    starts = np.searchsorted(seen.photos, np.arange(len(cameras) + 1))
    ranks = [
        ranks_in_grid(seen.pixels[start:end] / camera.size, lengths[start:end], _GRID_SIDE)
        for camera, start, end in zip(cameras, starts, starts[1:], strict=False)
    ]
    return seen.select(np.isin(seen.points, seen.points[np.hstack(ranks) == 0]))
