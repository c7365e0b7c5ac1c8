"""The camera's motion, as homographies between frames.

Each frame is compared with a keyframe and not with the frame before, so errors add up only when the view moves on.
When it comes back, the oldest keyframe that shows it takes over, and those errors are gone.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from motes.geometry.homography import match_descriptors, transform_points

_WORKING_SIDE = 480
_GRID = (16, 10)
_MIN_POINTS = 12
# Of the frame. Points that lie closer together may all be on one vehicle.
_MIN_SPREAD = 0.05
# The smaller eigenvalue of the gradients at a corner, in OpenCV's units: well above that of sensor noise.
_MIN_CORNERNESS = 1.5e-4
_INLIER_PIXELS = 1.0
_STILL_PIXELS = 0.25
_MIN_CORRELATION = 0.5
# A keyframe serves while this fraction of its points is found again, and the zoom is within this factor.
_MIN_FOUND = 0.55
_MAX_ZOOM = 1.3
_MAX_KEYFRAMES = 64
_FRAMES_BETWEEN_RETURNS = 15
_PATCH = 15


class View(NamedTuple):
    """Where the camera points in one frame. Both are (3, 3) homographies into that frame's pixels.

    Attributes:
        from_previous: from the frame before. None after a cut, or while the picture is unusable.
        from_first: from the first frame. None while the camera's place in that frame's scene is unknown.
    """

    from_previous: np.ndarray | None
    from_first: np.ndarray | None


STILL = View(np.eye(3), np.eye(3))


@dataclass(eq=False)
class _Image:
    """A small (H, W) grey frame without its objects, and where it shows the background."""

    grey: np.ndarray
    background: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.grey.shape

    @cached_property
    def features(self) -> tuple[np.ndarray, np.ndarray]:
        """The (N, 2) places and the descriptors of its ORB keypoints."""
        keypoints, descriptors = cv2.ORB.create(500, 1.25, 5, 15, fastThreshold=8).detectAndCompute(self.grey, None)
        return np.reshape([keypoint.pt for keypoint in keypoints], (-1, 2)) + 0.5, descriptors


@dataclass(eq=False)
class _Keyframe:
    """A frame and its (N, 2) background corners.

    Attributes:
        scene: equal for keyframes that no cut separates. The first frame's is 0.
        pose: the homography from the first keyframe of the scene.
    """

    image: _Image
    points: np.ndarray
    scene: int
    pose: np.ndarray


class Stabilizer:
    """Follows the camera through one sequence of frames."""

    def __init__(self) -> None:
        self.has_background = False
        self._keyframes: list[_Keyframe] = []
        self._current: _Keyframe | None = None
        self._pose, self._step, self._first_shrink, self._last_shrink = (np.eye(3),) * 4
        self._frames = self._searches = 0
        self._lost = False

    def update(self, pixels: np.ndarray, size: tuple[int, int], boxes: np.ndarray) -> View:
        """Take the next frame, and its (N, 4) objects, which may move by themselves.

        Until two frames running share a background, `has_background` is false and the camera is taken to stand still.

        Args:
            pixels: (H, W, 3) uint8, which may have been shrunk as far as `working_size`.
            size: the width and height that `boxes` and the result refer to.
        """
        grey = cv2.resize(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), working_size(size), interpolation=cv2.INTER_AREA)
        shrink = np.diag([*np.divide(grey.shape[::-1], size), 1])
        background = _background(grey.shape, boxes * np.tile(shrink.diagonal()[:2], 2))
        image = _Image(_without_objects(grey, background), background)
        self._frames += 1
        scene = self._current.scene if self._current else 0
        followed = self._follow(image)
        self.has_background |= followed
        last_shrink, self._last_shrink = self._last_shrink, shrink
        if not self.has_background:
            self._keyframes, self._current, self._first_shrink, self._lost = [], None, shrink, False
            self._add_keyframe(image, 0)
            return STILL
        assert self._current
        joined = followed and self._current.scene == scene and not self._lost
        self._lost = not followed and not self._add_keyframe(image, self._frames)
        self._step = self._step if joined else np.eye(3)
        enlarge, known = np.linalg.inv(shrink), followed and self._current.scene == 0
        return View(
            enlarge @ self._step @ last_shrink if joined else None,
            enlarge @ self._pose @ self._first_shrink if known else None,
        )

    def _follow(self, image: _Image) -> bool:
        """Update the pose. False if the frame shows nothing known."""
        if (current := self._current) is None:
            return False
        guess = self._step @ self._pose @ np.linalg.inv(current.pose)
        motion, found = _register(current, image, guess)
        if found < _MIN_FOUND and (jump := _search(current, image)) is not None:
            motion, found = max((motion, found), _register(current, image, jump), key=lambda fit: fit[1])
        if motion is None:
            # A camera that stood still is not lost just because objects hide its background.
            still = self.has_background and not self._lost and np.allclose(guess, np.eye(3))
            hidden = still and not _suffice(_visible(current, image, guess)[0], image.shape)
            self._lost |= not hidden
            return hidden or (self.has_background and self._recognise(image))
        # The step is taken before any change of keyframe, whose correction is no motion of the camera.
        self._step, self._pose = motion @ current.pose @ np.linalg.inv(self._pose), motion @ current.pose
        worn = found < _MIN_FOUND or not 1 / _MAX_ZOOM < _zoom(motion, image.shape) < _MAX_ZOOM
        if worn or self._frames % _FRAMES_BETWEEN_RETURNS == 0:
            returned = (current.scene != 0 and self._recognise(image)) or self._return(image)
            if worn and not returned:
                self._add_keyframe(image, current.scene)
        return True

    def _return(self, image: _Image) -> bool:
        """Change to the oldest keyframe that should show most of this view, if it does."""
        assert self._current
        for keyframe in self._keyframes[: self._keyframes.index(self._current)]:
            guess = self._pose @ np.linalg.inv(keyframe.pose)
            similar = keyframe.scene == self._current.scene and 1 / _MAX_ZOOM < _zoom(guess, image.shape) < _MAX_ZOOM
            if similar and _inside(transform_points(keyframe.points, guess), image.shape).mean() > _MIN_FOUND + 0.15:
                return self._adopt(keyframe, image, guess, _MIN_FOUND)
        return False

    def _recognise(self, image: _Image) -> bool:
        """Look for the first scene: in its first and last keyframes, and in the others in turn."""
        known = [keyframe for keyframe in self._keyframes if keyframe.scene == 0]
        self._searches += 1
        for keyframe in dict.fromkeys([known[0], known[-1], known[self._searches % len(known)]]):
            guess = _search(keyframe, image)
            if guess is not None and self._adopt(keyframe, image, guess, _MIN_FOUND / 3):
                return True
        return False

    def _adopt(self, keyframe: _Keyframe, image: _Image, guess: np.ndarray, least: float) -> bool:
        motion, found = _register(keyframe, image, guess)
        if motion is None or found < least:
            return False
        self._current, self._pose = keyframe, motion @ keyframe.pose
        return True

    def _add_keyframe(self, image: _Image, scene: int) -> bool:
        if not _suffice(points := _corners(image), image.shape):
            return False
        if self._current and scene != self._current.scene:
            self._pose = np.eye(3)
            self._keyframes = [keyframe for keyframe in self._keyframes if keyframe.scene == 0]
        self._current = _Keyframe(image, points, scene, self._pose)
        self._keyframes.append(self._current)
        if len(self._keyframes) > _MAX_KEYFRAMES:
            del self._keyframes[_MAX_KEYFRAMES // 2]
        return True


def working_size(size: tuple[int, int]) -> tuple[int, int]:
    """The width and height to which frames are shrunk."""
    factor = max(1, round(max(size) / _WORKING_SIDE))
    return max(1, size[0] // factor), max(1, size[1] // factor)


def _background(shape: tuple[int, ...], boxes: np.ndarray) -> np.ndarray:
    """(H, W) true away from all boxes, in time that hardly grows with their number."""
    grown = boxes + np.array([-1, -1, 2, 2])
    x1, y1, x2, y2 = np.clip(grown, 0, np.tile(shape[::-1], 2)).astype(int).T
    steps = np.zeros((shape[0] + 1, shape[1] + 1), np.float32)
    for rows, columns, sign in (y1, x1, 1), (y1, x2, -1), (y2, x1, -1), (y2, x2, 1):
        np.add.at(steps, (rows, columns), np.float32(sign))
    return np.asarray(cv2.integral(steps, sdepth=cv2.CV_32F)[1:-1, 1:-1] < 0.5)


def _without_objects(grey: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Objects painted over with the mean of the background around them, so that they draw no optical flow."""
    weights = background.astype(np.float32)
    sums, counts = (cv2.blur(values, (_PATCH, _PATCH)) for values in (weights * grey, weights))
    fill = (sums + 0.01 * cv2.mean(grey, background.view(np.uint8))[0]) / (counts + 0.01)
    return np.where(background, grey, cv2.convertScaleAbs(fill))


def _corners(image: _Image) -> np.ndarray:
    """(N, 2) the best corner of the background in each cell of a grid, so that a caption or a tree is outvoted."""
    border = _PATCH // 2
    strength = (cv2.cornerMinEigenVal(image.grey, 5) * image.background)[border:-border, border:-border]
    columns, rows = _GRID if image.shape[1] > image.shape[0] else _GRID[::-1]
    height, width = strength.shape[0] // rows, strength.shape[1] // columns
    if not height * width:
        return np.zeros((0, 2))
    cells = strength[: rows * height, : columns * width].reshape(rows, height, columns, width).swapaxes(1, 2)
    cells = cells.reshape(rows, columns, -1)
    row, column = np.nonzero(cells.max(axis=2) > _MIN_CORNERNESS)
    y, x = np.divmod(cells.argmax(axis=2)[row, column], width)
    return np.column_stack([column * width + x, row * height + y]) + border + 0.5


def _visible(keyframe: _Keyframe, image: _Image, guess: np.ndarray) -> tuple[np.ndarray, int]:
    """The keyframe's (N, 2) corners that a frame should show beside its objects, and how many have left the frame."""
    expected = transform_points(keyframe.points, guess)
    inside = _inside(expected, image.shape)
    columns, rows = expected[inside].astype(int).T
    return keyframe.points[inside][image.background[rows, columns]], int((~inside).sum())


def _register(keyframe: _Keyframe, image: _Image, guess: np.ndarray) -> tuple[np.ndarray | None, float]:
    """The homography from a keyframe to a frame, near `guess`, and the fraction of the corners that bear it out."""
    points, gone = _visible(keyframe, image, guess)
    if len(points) < _MIN_POINTS:
        return None, 0.0
    # OpenCV counts from the centre of the first pixel.
    half = np.array([(1, 0, 0.5), (0, 1, 0.5), (0, 0, 1)])
    flags, size = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, keyframe.image.grey.shape[::-1]
    warped = cv2.warpPerspective(
        image.grey, np.linalg.inv(half) @ guess @ half, size, None, flags, cv2.BORDER_REPLICATE
    )
    starts = (points - 0.5).astype(np.float32)
    # Optical flow takes a change of exposure for motion.
    old, new = (_patches(grey, starts) for grey in (keyframe.image.grey, warped))
    gain = np.clip(old.std() / max(new.std(), 1), 0.25, 4)
    warped = cv2.addWeighted(warped, gain, warped, 0, old.mean() - gain * new.mean())
    stop = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03
    ends, status, _ = cv2.calcOpticalFlowPyrLK(
        keyframe.image.grey, warped, starts, None, None, None, (_PATCH,) * 2, 2, stop
    )
    alike = (status.ravel() > 0) & (_correlation(old, _patches(warped, ends)) > _MIN_CORRELATION)
    if alike.sum() < _MIN_POINTS:
        return None, 0.0
    sources, targets = points[alike], transform_points(ends[alike] + 0.5, guess)
    motion, inliers = cv2.findHomography(sources, targets, cv2.RANSAC, _INLIER_PIXELS, maxIters=200)
    agreed = inliers.ravel() > 0
    if motion is None or not _suffice(sources[agreed], image.shape) or agreed.sum() < 0.2 * len(points):
        return None, 0.0
    if np.linalg.norm(transform_points(sources, motion) - sources, axis=1).mean() < _STILL_PIXELS:
        motion = np.eye(3)
    return motion, agreed.sum() / (len(points) + gone)


def _patches(grey: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """(N, K) values around (N, 2) points."""
    steps = np.arange(-(_PATCH // 2), _PATCH // 2 + 1, 2, dtype=np.float32)
    offsets = np.dstack(np.meshgrid(steps, steps)).reshape(-1, 2)
    places = centres[:, None] + offsets
    return cv2.remap(grey, places, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE).astype(np.float32)


def _correlation(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    one, other = one - one.mean(axis=1, keepdims=True), other - other.mean(axis=1, keepdims=True)
    return np.asarray((one * other).sum(axis=1) / np.sqrt((one**2).sum(axis=1) * (other**2).sum(axis=1) + 1))


def _search(keyframe: _Keyframe, image: _Image) -> np.ndarray | None:
    """A rough homography from a keyframe, for jumps that are too large for optical flow."""
    (old_points, old), (new_points, new) = keyframe.image.features, image.features
    if min(len(old_points), len(new_points)) < _MIN_POINTS:
        return None
    rows = match_descriptors(old, new)
    if len(rows) < _MIN_POINTS:
        return None
    motion, inliers = cv2.findHomography(old_points[rows[:, 0]], new_points[rows[:, 1]], cv2.RANSAC, 3, maxIters=500)
    sound = motion is not None and inliers.sum() >= _MIN_POINTS and 0.3 < _zoom(motion, keyframe.image.grey.shape) < 3
    return motion if sound else None


def _inside(points: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    margin = _PATCH // 2
    return np.asarray(((points > margin) & (points < np.subtract(shape[::-1], margin))).all(axis=1))


def _suffice(points: np.ndarray, shape: tuple[int, ...]) -> bool:
    return len(points) >= _MIN_POINTS and (
        cv2.contourArea(cv2.convexHull(points.astype(np.float32))) > _MIN_SPREAD * shape[0] * shape[1]
    )


def _zoom(motion: np.ndarray, shape: tuple[int, ...]) -> float:
    """How much a homography enlarges the middle of a frame. 0 if it mirrors it."""
    middle = transform_points(np.divide(shape[::-1], 2) + np.array([(0, 0), (1, 0), (0, 1)]), motion)
    return float(max(0, np.linalg.det(np.nan_to_num(middle[1:] - middle[0]))) ** 0.5)
