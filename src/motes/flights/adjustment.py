"""Bundle adjustment: the cameras and tie points that agree best with the photos and their tags."""

import logging
import math
from collections.abc import Sequence
from copy import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial.transform import Rotation

from motes.flights.camera import Camera, turned
from motes.flights.matching import Link

logger = logging.getLogger(__name__)

# The standard errors of what tags state.
GPS_METRES = 3.0
HEADING_DEGREES = 5.0
TILT_DEGREES = 2.0
_HEIGHT_METRES = 1.0
_FOCAL_FRACTION = 0.08
_DISTORTION = 0.05
# Of the ground's level against the take-off point, as a fraction of the flying height.
_GROUND_LEVEL = 0.1
_MAX_ITERATIONS = 12


class Guess(NamedTuple):
    """A camera according to its tags, the standard errors of its angles in degrees, and which lens it has."""

    camera: Camera
    heading_error: float
    tilt_error: float
    lens: int


class Observations(NamedTuple):
    """M sightings of tie points: (M,) which photo and which point, (M, 2) pixels, and (M,) their standard errors."""

    photos: np.ndarray
    points: np.ndarray
    pixels: np.ndarray
    noise: np.ndarray

    def select(self, rows: np.ndarray) -> Observations:
        """Some rows, with their points numbered from 0 again."""
        points = np.unique(self.points[rows], return_inverse=True)[1]
        return Observations(self.photos[rows], points, self.pixels[rows], self.noise[rows])

    def total(self, values: np.ndarray) -> np.ndarray:
        """(P, ...) sums of (M, ...) values over each point."""
        sums = np.zeros((self.points.max(initial=-1) + 1, *values.shape[1:]))
        np.add.at(sums, self.points, values)
        return sums


def align(guesses: Sequence[Guess], links: Sequence[Link]) -> list[Camera]:
    """Headings and positions from two linear fits: a start for `adjust` that no wrong heading tag can spoil."""
    first, second = np.array([link[:2] for link in links]).T
    turns, baselines = np.array([(link.turn, link.baseline) for link in links]).T
    places = np.array([complex(*guess.camera.position[:2]) for guess in guesses])
    # Each photo's heading is voted on by its tag, and by the direction in which GPS puts its neighbours.
    votes = np.array([1 / math.radians(max(guess.heading_error, 30)) ** 2 for guess in guesses], complex)
    by_gps = (places[second] - places[first]) * baselines.conj() / (2 * GPS_METRES**2)
    np.add.at(votes, first, by_gps)
    np.add.at(votes, second, by_gps * turns)
    trust, none = np.ones(len(links)), np.zeros(len(links))
    for _ in range(3):
        headings = _fit(first, second, turns, none, trust / math.radians(1) ** 2, np.sign(votes), abs(votes))
        headings = np.sign(headings)
        steps, weights = headings[first] * baselines, np.full(len(places), GPS_METRES**-2)
        moved = _fit(first, second, none + 1, steps, trust / 0.3**2, places, weights)
        misfit = abs(moved[second] - moved[first] - steps) + 20 * abs(headings[second] - headings[first] * turns)
        trust = 1 / (1 + (misfit / max(3 * np.median(misfit), 0.3)) ** 2)
    return [
        replace(
            camera, position=np.array([x.real, x.imag, camera.height]), rotation=turned(camera.rotation, np.angle(turn))
        )
        for (camera, *_), x, turn in zip(guesses, moved, headings, strict=True)
    ]


def _fit(
    first: np.ndarray,
    second: np.ndarray,
    factors: np.ndarray,
    steps: np.ndarray,
    weights: np.ndarray,
    priors: np.ndarray,
    prior_weights: np.ndarray,
) -> np.ndarray:
    """The complex x near `priors` that best meets x[second] = factors x[first] + steps, by least squares."""
    rows = np.tile(np.arange(len(first)), 2)
    entries = np.r_[-factors, np.ones(len(first))].astype(complex)
    design = sparse.csr_array((entries, (rows, np.r_[first, second])), (len(first), len(priors)))
    weighted = design.conj().T * weights
    return _solve(weighted @ design + sparse.diags_array(prior_weights), weighted @ steps + prior_weights * priors)


def adjust(guesses: Sequence[Guess], cameras: Sequence[Camera], seen: Observations) -> list[Camera]:
    """Refine `cameras` by Gauss-Newton steps on the reprojection error, with a Cauchy loss against false matches.

    The unknowns are six a camera, focal length and distortion for each lens, the ground's level, and the points.
    """
    bundle = _Bundle(guesses, cameras, seen)
    for iteration in range(_MAX_ITERATIONS):
        if bundle.step(first=not iteration) < 1e-3 * bundle.flying_height and iteration > 2:
            break
    if not (bundle.positions[:, 2] > 0.2 * bundle.tag_positions[:, 2]).all():
        logger.warning("the photos do not fit their tags' height, pitch or focal length, so the map may be inaccurate")
        return list(cameras)
    return bundle.cameras()


class _Bundle:
    def __init__(self, guesses: Sequence[Guess], cameras: Sequence[Camera], seen: Observations) -> None:
        self.guesses, self.seen = guesses, seen
        self.positions = np.array([camera.position for camera in cameras])
        self.rotations = np.array([camera.rotation for camera in cameras])
        self.lens_of = np.array([guess.lens for guess in guesses])
        self.lenses = np.zeros((self.lens_of.max() + 1, 2))  # The logarithm of a factor on the focal length, and k.
        self.level = 0.0
        self.flying_height = float(np.median(self.positions[:, 2]))
        self.tag_positions = np.array([guess.camera.position for guess in guesses])
        self.tag_rotations = np.array([guess.camera.rotation for guess in guesses])
        self.tag_focals = np.array([guess.camera.focal for guess in guesses])
        self.angle_errors = np.radians([(each.tilt_error, each.tilt_error, each.heading_error) for each in guesses])
        # A heading tag that is far out, as in a photo that was turned in an editor, says nothing.
        wrong = np.linalg.norm(self._angles_from_tags(), axis=1) > math.radians(30)
        self.tag_rotations[wrong] = self.rotations[wrong]
        self.angle_errors[wrong, 2] = math.pi

        sizes = np.array([camera.size for camera in cameras])[seen.photos]
        self.offsets = seen.pixels - sizes / 2
        radii = 2 * self.offsets / np.linalg.norm(sizes, axis=1, keepdims=True)
        self.radii_squared = (radii**2).sum(axis=1, keepdims=True)
        # (M, 2, 2): how a unit of distortion stretches the photo around each observation.
        self.stretch = self.radii_squared[..., None] * np.eye(2) + 2 * radii[:, :, None] * radii[:, None]
        ground = ground_of(cameras, seen)
        views = np.bincount(seen.points)
        self.points = np.column_stack([seen.total(ground) / views[:, None], np.zeros(len(views))])

    def cameras(self) -> list[Camera]:
        states = zip(self.guesses, self.positions, self.rotations, self.lenses[self.lens_of], strict=True)
        return [
            Camera(position, rotation, guess.camera.focal * math.exp(zoom), guess.camera.size, float(distortion))
            for guess, position, rotation, (zoom, distortion) in states
        ]

    def step(self, first: bool) -> float:
        """One step, with the points eliminated by the Schur complement. Returns the most that a camera moved."""
        by_cameras, by_point, errors = self._reprojection(first)
        priors, prior_errors = self._priors()
        # The ground is level on average. Neighbouring points rise together, so a photo's points count as one.
        relief = np.clip(1.5 * np.median(abs(self.points[:, 2])) / self.flying_height, 0.1 if first else 0.02, 0.3)
        pull = len(self.positions) / len(self.points) / ((relief * self.flying_height) ** 2 + self.points[:, 2] ** 2)
        # Damping keeps each block invertible. It is slight, or all the points together would outweigh the GPS.
        damping = len(self.positions) / len(self.points) / (3 * self.flying_height) ** 2
        blocks = self.seen.total(by_point.mT @ by_point) + damping * np.eye(3)
        blocks[:, 2, 2] += pull
        point_gradient = self.seen.total(np.einsum("mij,mi->mj", by_point, errors))
        point_gradient[:, 2] += pull * self.points[:, 2]

        count = len(self.points)
        inverse = sparse.bsr_array((np.linalg.inv(blocks), np.arange(count), np.arange(count + 1))).tocsr()
        coupling = by_cameras.T.tocsr() @ _rows(by_point, 3 * self.seen.points[:, None] + np.arange(3), 3 * count)
        reduced = coupling @ inverse
        normal = by_cameras.T @ by_cameras + priors.T @ priors - reduced @ coupling.T
        gradient = by_cameras.T @ errors.ravel() + priors.T @ prior_errors - reduced @ point_gradient.ravel()
        change = -_solve(normal, gradient)

        poses = change[: 6 * len(self.positions)].reshape(-1, 6)
        self.rotations = self.rotations @ Rotation.from_rotvec(-poses[:, :3]).as_matrix()
        self.positions = self.positions + poses[:, 3:]
        self.lenses = np.clip(self.lenses + change[poses.size : -1].reshape(-1, 2), (-0.7, -0.2), (0.7, 0.5))
        self.level += change[-1]
        self.points -= (inverse @ (point_gradient.ravel() + coupling.T @ change)).reshape(-1, 3)
        return float(abs(poses[:, 3:]).max())

    def _reprojection(self, first: bool) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
        """The weighted errors (M, 2), and their derivatives by all the cameras' unknowns and by each one's point."""
        photos = self.seen.photos
        zoom, distortion = self.lenses[self.lens_of[photos]].T
        focals, rotations = (self.tag_focals[photos] * np.exp(zoom))[:, None], self.rotations[photos]
        towards = self.points[self.seen.points] - self.positions[photos]
        rays = np.einsum("mij,mj->mi", rotations, towards)
        in_front = rays[:, 2] > 0.05 * self.flying_height
        depths = np.where(in_front, rays[:, 2], 1)[:, None]
        projected = rays[:, :2] / depths
        # Errors are measured in the photo's own pixels, or a distortion that shrinks the photo would shrink them too.
        to_photo = np.linalg.inv(np.eye(2) + distortion[:, None, None] * self.stretch)
        errors = focals * projected - self.offsets * (1 + distortion[:, None] * self.radii_squared)
        errors = np.matvec(to_photo, errors)
        by_point = to_photo @ (
            (focals / depths)[..., None] * (rotations[:, :2] - projected[..., None] * rotations[:, 2:])
        )
        by_distortion = -self.offsets * self.radii_squared - np.matvec(self.stretch, errors)
        by_lens = to_photo @ np.stack([focals * projected, by_distortion], axis=2)
        by_camera = np.concatenate([np.cross(by_point, towards[:, None]), -by_point, by_lens], axis=2)

        misfits = np.linalg.norm(errors, axis=1) / self.seen.noise
        # The scale shrinks as the fit improves, so that a poor start does not look like false matches.
        scale = max(1.0, (6 if first else 2.5) * np.median(misfits))
        weights = (in_front / self.seen.noise / np.hypot(1, misfits / scale))[:, None]
        poses = 6 * len(self.positions)
        columns = np.hstack([6 * photos[:, None] + np.arange(6), poses + 2 * self.lens_of[photos, None] + np.arange(2)])
        by_cameras = _rows(by_camera * weights[..., None], columns, poses + self.lenses.size + 1)
        return by_cameras, by_point * weights[..., None], errors * weights

    def _priors(self) -> tuple[sparse.csr_array, np.ndarray]:
        """The derivatives and weighted errors of the unknowns against the tags, under a soft L1 loss."""
        moved = self.positions - self.tag_positions - (0, 0, self.level)
        errors = np.r_[np.hstack([self._angles_from_tags(), moved]).ravel(), self.lenses.ravel(), self.level]
        metres = np.broadcast_to((GPS_METRES, GPS_METRES, _HEIGHT_METRES), moved.shape)
        # Each photo states the focal length anew. Otherwise a long flight would shorten it to flatten the relief.
        lenses = np.column_stack(np.broadcast_arrays(_FOCAL_FRACTION / np.bincount(self.lens_of) ** 0.5, _DISTORTION))
        poses = np.hstack([self.angle_errors, metres])
        spreads = np.r_[poses.ravel(), lenses.ravel(), _GROUND_LEVEL * self.flying_height]
        weights = 1 / spreads / (1 + (errors / spreads / 2) ** 2) ** 0.25
        # The ground may lie far below the take-off point, so its level has the heavier tails of a Cauchy loss.
        weights[-1] = 1 / math.hypot(spreads[-1], self.level)
        heights = 6 * np.arange(len(moved)) + 5
        level = sparse.csr_array((weights[heights], (heights, heights * 0 + len(errors) - 1)), (len(errors),) * 2)
        return sparse.diags_array(weights).tocsr() - level, errors * weights

    def _angles_from_tags(self) -> np.ndarray:
        """(N, 3) radians about east, north and up."""
        return np.asarray(Rotation.from_matrix(self.rotations.mT @ self.tag_rotations).as_rotvec())


def ground_of(cameras: Sequence[Camera], seen: Observations) -> np.ndarray:
    """(M, 2) where each observation's ray meets height 0. The observations are in the order of their photos."""
    starts = np.searchsorted(seen.photos, np.arange(1, len(cameras)))
    return np.vstack([each.to_ground(x) for each, x in zip(cameras, np.split(seen.pixels, starts), strict=True)])


def _rows(blocks: np.ndarray, columns: np.ndarray, width: int) -> sparse.csr_array:
    """A matrix of 2 M rows, from (M, 2, K) blocks and the (M, K) columns that they occupy."""
    starts = np.arange(0, blocks.size + 1, blocks.shape[2])
    return sparse.csr_array((blocks.ravel(), columns.repeat(2, axis=0).ravel(), starts), (2 * len(blocks), width))


def _solve(matrix: sparse.sparray, right: np.ndarray) -> np.ndarray:
    """For a positive definite matrix, which needs no pivoting."""
    factors = splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return np.asarray(factors.solve(right))
