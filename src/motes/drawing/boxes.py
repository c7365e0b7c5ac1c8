"""Draws boxes, captions and a legend, so that they stay legible whether there are three or three thousand."""

import colorsys
from collections.abc import Mapping

import cv2
import numpy as np

from motes.datasets.parsing.boxes import box_corners
from motes.drawing.text import Colour, can_write, render_text, write
from motes.geometry.detections import Detections

# Bright, and far apart in hue from one to the next, to stand out from soil, plants and asphalt.
_PALETTE = "ff3838 00e5ff ffe600 39ff14 ff4dff ff9500 4d88ff ffffff b388ff 00bf8f ffb3c7 c6e08b".split()  # noqa: SIM905
_GOLDEN_TURN = 0.618034
_MOST_CAPTIONS = 40
_LONGEST_NAME = 32
_SUBPIXEL_BITS = 4
_FAR_PIXELS = 1e6
# A line gets a dark rim on ground that is brighter than this, or nearer than this to its own colour.
_BRIGHT_GROUND, _LEAST_CONTRAST = 180, 100


def class_colour(label: int) -> Colour:
    """The RGB colour of a class, the same in every drawing."""
    if label < len(_PALETTE):
        red, green, blue = bytes.fromhex(_PALETTE[label])
    else:
        red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(label * _GOLDEN_TURN % 1, 0.7, 1))
    return red, green, blue


def draw(pixels: np.ndarray, detections: Detections, marks: Mapping[str, np.ndarray] | None = None) -> np.ndarray:
    """A copy of (H, W, 3) uint8 RGB `pixels` with the detections outlined, and any `marks`: (N, 2) paths by name.

    A few boxes get captions. Where those would not all fit, a legend with counts takes their place. Tracked boxes
    and those of a flight always have the legend, and their ids wherever there is room.
    """
    if pixels.ndim != 3 or pixels.shape[2] != 3 or pixels.dtype != np.uint8:
        raise ValueError(f"expected (height, width, 3) uint8 pixels, got {pixels.shape} {pixels.dtype}")
    canvas = np.array(pixels, order="C")
    line = max(14, round((canvas.shape[0] * canvas.shape[1]) ** 0.5 / 60))
    _mark(canvas, marks or {}, line)
    if not len(detections):
        return canvas
    found = detections[np.argsort(-detections.scores, kind="stable")]
    captions = []
    if (ids := found.objects if found.tracks is None else found.tracks) is not None:
        captions = _place([str(number or "?") for number in ids.tolist()], found, line * 4 // 5, canvas)
    elif len(found) <= _MOST_CAPTIONS:
        texts = [f"{_name(found, label)} {score:.2f}" for label, score in zip(found.labels, found.scores, strict=True)]
        captions = _place(texts, found, line, canvas)
        captions = captions if len(captions) == len(found) else []
    if ids is not None or not captions:
        legend(canvas, found, line)
    outline(canvas, found)
    for ink, label, left, top in captions:
        canvas[top : top + ink.shape[0], left : left + ink.shape[1]] = class_colour(label)
        write(canvas, ink, left, top, (0, 0, 0))
    return canvas


def _mark(canvas: np.ndarray, marks: Mapping[str, np.ndarray], text_height: int) -> None:
    """White on black, which shows on any ground. A path's name stands beside the middle of its visible part."""
    for name, path in marks.items():
        points = path[(abs(path) < _FAR_PIXELS).all(axis=1)].round().astype(np.int32)
        cv2.polylines(canvas, [points], False, (0, 0, 0), text_height // 7 + 2)
        cv2.polylines(canvas, [points], False, (255, 255, 255), text_height // 7)
        if len(visible := points[((points >= 0) & (points < canvas.shape[1::-1])).all(axis=1)]):
            ink, (left, top) = render_text(name, text_height), (visible[len(visible) // 2] + 3).tolist()
            canvas[top : top + ink.shape[0], left : left + ink.shape[1]] = 0
            write(canvas, ink, left, top, (255, 255, 255))


def _name(found: Detections, label: int) -> str:
    name = found.classes[label] if label < len(found.classes) else str(label)
    name = "".join(character if character.isprintable() else " " for character in name)
    name = name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "..."
    return name if can_write(name) else f"class {label}"


def outline(canvas: np.ndarray, found: Detections) -> None:
    """Lines run just outside each box, so that they hide none of a small object."""
    if not len(found):
        return
    typical = float(np.median((found.boxes[:, 2:] - found.boxes[:, :2]).min(axis=1)))
    thickness = max(1, round(min(max(canvas.shape) / 1500, typical / 12)))
    corners = (box_corners(found.boxes) if found.corners is None else found.corners).astype(float)
    corners -= 0.5  # OpenCV counts from the centre of the first pixel.
    edges = np.stack([corners - np.roll(corners, shift, axis=1) for shift in (1, -1)])
    outwards = (edges / np.linalg.norm(edges, axis=3, keepdims=True).clip(min=1e-6)).sum(0)
    # Upright lines stay crisp on whole pixels, and slanted ones need smoothing.
    style, bits = (cv2.LINE_8, 0) if found.corners is None else (cv2.LINE_AA, _SUBPIXEL_BITS)
    points, rims = (((corners + outwards * thickness * far) * 2**bits).round().astype(np.int32) for far in (0.5, 1.5))

    labels, positions = np.unique(found.labels, return_inverse=True)
    colours = [class_colour(label) for label in labels.tolist()]
    x, y = (rims >> bits).clip(0, np.subtract(canvas.shape[1::-1], 1)).transpose(2, 0, 1)
    ground = canvas[y, x].mean(1)
    alike = np.linalg.norm(ground - np.array(colours)[positions], axis=1) < _LEAST_CONTRAST
    cv2.polylines(
        canvas, list(rims[alike | (ground.mean(1) > _BRIGHT_GROUND)]), True, (0, 0, 0), thickness, style, bits
    )
    for position, colour in enumerate(colours):
        cv2.polylines(canvas, list(points[positions == position]), True, colour, thickness, style, bits)


def _place(
    texts: list[str], found: Detections, line: int, canvas: np.ndarray
) -> list[tuple[np.ndarray, int, int, int]]:
    """The rendered text, label, left and top of each caption that fits by its box and hides no caption or small box."""
    height, width = canvas.shape[:2]
    boxes = found.boxes.round().astype(int).clip(0, (width, height, width, height)).tolist()
    taken = np.zeros((height, width), bool)
    for x1, y1, x2, y2 in boxes:
        if min(x2 - x1, y2 - y1) < 2 * line:
            taken[y1:y2, x1:x2] = True
    placed = []
    for text, label, (x1, y1, x2, y2) in zip(texts, found.labels.tolist(), boxes, strict=True):
        ink = render_text(text, line)
        length = ink.shape[1]
        start, above, below = max(0, min(x1 - 1, width - length)), y1 - line - 1, y2 + 1
        for left, top in ((start, above), (start, below), (x2 + 1, y1), (x1 - length - 1, y1), (start, y1)):
            right, bottom = left + length, top + line
            if min(left, top) >= 0 and right <= width and bottom <= height and not taken[top:bottom, left:right].any():
                taken[top:bottom, left:right] = True
                placed.append((ink, label, left, top))
                break
    return placed


def legend(canvas: np.ndarray, found: Detections, line: int) -> None:
    """Counts by class, most frequent first, on a dimmed corner. Boxes are drawn over it."""
    if not len(found):
        return
    labels, counts = np.unique(found.labels, return_counts=True)
    ranked = sorted(zip(counts.tolist(), labels.tolist(), strict=True), key=lambda entry: -entry[0])
    rows = [(f"{_name(found, label)}: {count:,}", class_colour(label)) for count, label in ranked]
    room = max(2, canvas.shape[0] // (2 * line))
    if len(rows) > room:
        rows[room - 1 :] = [(f"{len(rows) - room + 1} more classes", (128, 128, 128))]
    gap = line // 4
    canvas[: len(rows) * line + 2 * gap, : line + gap + max(render_text(text, line).shape[1] for text, _ in rows)] //= 3
    for row, (text, colour) in enumerate(rows):
        top = gap + row * line
        canvas[top + gap : top + line - gap, 2 * gap : line] = colour
        write(canvas, render_text(text, line), line, top, (255, 255, 255))
