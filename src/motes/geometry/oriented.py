"""Oriented boxes, as numpy arrays or as torch tensors on any device.

A rectangle is (cx, cy, w, h, angle). The angle is in radians, and the side of length w points along
(cos angle, sin angle) with y down, so a positive angle turns clockwise on screen. Any angle is accepted.
Rectangles made here have w >= h and an angle in [-pi/2, pi/2).
"""

import math

from motes.geometry.arrays import Array, cast, library, positions, precise


def rectangle_to_corners(rectangles: Array) -> Array:
    """(..., 5) to (..., 4, 2), clockwise on screen from the corner that is top left at angle 0."""
    xp = library(rectangles)
    cx, cy, w, h, angle = (rectangles[..., column] for column in range(5))
    cos, sin = xp.cos(angle) / 2, xp.sin(angle) / 2
    centre, along, across = xp.stack([cx, cy], -1), xp.stack([w * cos, w * sin], -1), xp.stack([-h * sin, h * cos], -1)
    falling, rising = along + across, along - across
    return xp.stack([centre - falling, centre + rising, centre + falling, centre - rising], -2)


def corners_to_rectangle(corners: Array) -> Array:
    """The rectangle of least area, (N, 5), around each four points, (N, 4, 2), in any order."""
    xp = library(corners)
    origin = precise(corners[:, 0])
    points = precise(corners) - origin[:, None]
    # One side of that rectangle lies along the convex hull, hence along one of the six lines through two points.
    lines = points[:, [1, 2, 3, 3, 2, 3]] - points[:, [0, 1, 2, 0, 0, 1]]
    angles = xp.arctan2(lines[..., 1], lines[..., 0])
    cos, sin = xp.cos(angles), xp.sin(angles)
    x, y = points[:, None, :, 0], points[:, None, :, 1]
    u, v = x * cos[..., None] + y * sin[..., None], y * cos[..., None] - x * sin[..., None]
    u1, u2, v1, v2 = xp.amin(u, -1), xp.amax(u, -1), xp.amin(v, -1), xp.amax(v, -1)
    best = positions(points), ((u2 - u1) * (v2 - v1)).argmin(-1)
    u1, u2, v1, v2, cos, sin, angle = (value[best] for value in (u1, u2, v1, v2, cos, sin, angles))
    u, v, w, h = (u1 + u2) / 2, (v1 + v2) / 2, u2 - u1, v2 - v1
    angle = (xp.where(w < h, angle + math.pi / 2, angle) + 2.5 * math.pi) % math.pi - math.pi / 2
    cx, cy = origin[:, 0] + u * cos - v * sin, origin[:, 1] + u * sin + v * cos
    rectangles = xp.stack([cx, cy, xp.maximum(w, h), xp.minimum(w, h), angle], -1)
    return cast(rectangles, xp.promote_types(corners.dtype, xp.float32))


def enclosing(corners: Array) -> Array:
    """The horizontal box x1, y1, x2, y2, (..., 4), around each four corners, (..., 4, 2)."""
    xp = library(corners)
    a, b, c, d = (corners[..., corner, :] for corner in range(4))
    low, high = xp.minimum(xp.minimum(a, b), xp.minimum(c, d)), xp.maximum(xp.maximum(a, b), xp.maximum(c, d))
    return xp.concatenate([low, high], -1)


def polygon_area(corners: Array) -> Array:
    """The area, (...,), of quadrilaterals, (..., 4, 2)."""
    corners = precise(corners)
    first, second = corners[..., 2, :] - corners[..., 0, :], corners[..., 3, :] - corners[..., 1, :]
    return abs(first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]) / 2


def polygon_intersection(a: Array, b: Array) -> Array:
    """The area, (N,), shared by each pair of quadrilaterals, (N, 4, 2), convex or not and wound either way.

    A polygon is the signed sum of the regions below its edges. So the shared area is a signed sum, over pairs of
    edges f and g, of the integral of min(f, g) = (f + g - |f - g|) / 2. Every vertical line crosses as many edges
    going left as going right, which cancels f + g and leaves |f - g|. Nothing is clipped or sorted, and the result is
    continuous in the corners, so touching and identical polygons are no special case.
    """
    xp = library(a)
    a, b = precise(a), precise(b)
    origin = a[:, :1]
    ax, ay, a_left, a_right, a_slope, a_sign = (value[:, None] for value in _edges(a - origin))
    bx, by, b_left, b_right, b_slope, b_sign = _edges(b - origin)
    left = xp.maximum(a_left, b_left)
    right = xp.maximum(xp.minimum(a_right, b_right), left)
    start, end = (ay - by + a_slope * (x - ax) - b_slope * (x - bx) for x in (left, right))
    total = abs(start) + abs(end)
    mean_gap = (total + 2 * (start * end).clip(max=0) / total.clip(min=1e-30)) / 2
    shared = abs((a_sign * b_sign * (right - left) * mean_gap).sum((0, 1))) / 2
    return xp.minimum(shared, xp.minimum(polygon_area(a), polygon_area(b)))


def polygon_iou(a: Array, b: Array) -> Array:
    """The exact intersection over union, (N,), of each pair of quadrilaterals, (N, 4, 2). Without area it is 0."""
    shared = polygon_intersection(a, b)
    return shared / (polygon_area(a) + polygon_area(b) - shared).clip(min=1e-30)


def _edges(corners: Array) -> tuple[Array, ...]:
    """Each edge's first x and y, least and greatest x, slope and direction along x. All are (4, N)."""
    xp = library(corners)
    x, y = (xp.stack([corners[:, corner, axis] for corner in (0, 1, 2, 3, 0)]) for axis in (0, 1))
    run = x[1:] - x[:-1]
    slope = (y[1:] - y[:-1]) / xp.where(abs(run) < 1e-9, 1, run)  # An upright edge has no width to integrate over.
    return x[:-1], y[:-1], xp.minimum(x[:-1], x[1:]), xp.maximum(x[:-1], x[1:]), slope, xp.sign(run)
