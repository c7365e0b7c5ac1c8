"""A known scene with traffic, filmed by a camera that pans, turns and zooms."""

import cv2
import numpy as np


def sweep(count, scene_size, size, strength=1.0):
    """For each frame, the homography from the scene. The first frame is the scene's middle, at its own scale."""
    homographies = []
    for phase in np.linspace(0, 2 * np.pi, count):
        pan = strength * np.multiply(size, (0.3 * np.sin(phase), 0.2 * np.sin(2 * phase)))
        turn, zoom = strength * 25 * np.sin(phase), 1.35 ** (strength * np.sin(1.5 * phase))
        level = np.vstack([cv2.getRotationMatrix2D((0, 0), turn, zoom), (0, 0, 1)])
        level[2, 1] = strength * 0.15 * np.sin(phase) / size[1]
        homographies.append(_shift(np.divide(size, 2)) @ level @ _shift(-np.divide(scene_size, 2) - pan))
    return homographies


def film(scene, boxes, homography, size):
    """One frame of `scene` with white `boxes` on it, and those boxes' extents in the frame."""
    canvas = scene.copy()
    for x1, y1, x2, y2 in np.round(boxes).astype(int).clip(0).reshape(-1, 4):
        canvas[y1:y2, x1:x2] = 255
    pixels = cv2.warpPerspective(canvas, _shift((-0.5, -0.5)) @ homography @ _shift((0.5, 0.5)), size)
    corners = np.reshape(boxes, (-1, 4))[:, [[0, 1], [2, 1], [2, 3], [0, 3]]] @ homography[:, :2].T + homography[:, 2]
    corners = (corners[..., :2] / corners[..., 2:]).clip(0, size)
    found = np.hstack([corners.min(axis=1), corners.max(axis=1)])
    return pixels, found[(found[:, 2:] - found[:, :2]).min(axis=1) > 2]


def _shift(by):
    return np.array([(1, 0, by[0]), (0, 1, by[1]), (0, 0, 1)], float)
