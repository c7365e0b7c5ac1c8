"""A sampled patch, and its pictures for the person who checks it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from motes.geometry.detections import Detections
from motes.io.images import open_image
from motes.io.reader import Window

_SHOWN_SIDE = 720
_CAPTION_HEIGHT = 22
_WHITE = (255, 255, 255)


@dataclass(frozen=True, eq=False)
class Patch:
    """One patch of a sample. Coordinates are in pixels of its source image.

    Attributes:
        number: its place in the sample, from 1.
        image: the source's name.
        box: x1, y1, x2, y2. An object belongs to the patch that holds its centre.
        outline: where only a part of the box counts, that part's rings of x, y. A ring inside another is a hole.
        chance: the probability with which it came into a sample of this size.
        window: what its pictures show: the box and a margin.
        detections: those centred in the window.
        picture: a file that shows the patch enlarged, with the detections and a caption.
        clean: a file with the window's pixels alone.
    """

    number: int
    image: str
    box: tuple[int, int, int, int]
    outline: list[list[list[float]]] | None
    chance: float
    window: Window
    detections: Detections
    picture: Path
    clean: Path

    @property
    def origin(self) -> tuple[int, int]:
        """Where the top left corner of `clean` lies."""
        return self.window.left, self.window.top


def save_pictures(source: Path, patches: Sequence[Patch]) -> None:
    """Write both pictures of some patches of one image."""
    from motes.drawing.images import save_pixels, viewable

    with open_image(source) as image:
        for patch in patches:
            pixels = viewable(image.read(patch.window))
            save_pixels(_annotated(pixels, patch), patch.picture)
            save_pixels(pixels.copy(), patch.clean)


def _annotated(pixels: np.ndarray, patch: Patch) -> np.ndarray:
    """The margin is dimmed but shown, so that the centre of an object on the edge can be judged."""
    import cv2

    from motes.drawing.boxes import class_colour, outline
    from motes.drawing.text import render_text, write

    zoom = max(1, round(_SHOWN_SIDE / max(pixels.shape)))
    canvas: np.ndarray = cv2.resize(pixels, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
    x1, y1, x2, y2 = patch.box
    rings = patch.outline or [[[x1, y1], [x2, y1], [x2, y2], [x1, y2]]]
    edges = [((np.array(ring) - patch.origin) * zoom).round().astype(np.int32) for ring in rings]
    inside = np.zeros(canvas.shape[:2], np.uint8)
    cv2.fillPoly(inside, edges, (1,))
    canvas = np.asarray(cv2.copyTo(canvas, inside, canvas >> 1))
    cv2.polylines(canvas, edges, True, _WHITE)
    found = replace(patch.detections, boxes=(patch.detections.boxes - np.tile(patch.origin, 2)) * zoom)
    x, y = ((found.boxes[:, :2] + found.boxes[:, 2:]) / 2).astype(int).T
    found = found[inside[y, x] > 0]
    outline(canvas, found)

    lines = [[(text, _WHITE) for text in (f"Patch {patch.number}", f"x1 {x1}, y1 {y1}", patch.image)]]
    lines.append([(found.classes[label], class_colour(label)) for label in np.unique(found.labels).tolist()])
    sheet = np.zeros((len(canvas) + 2 * _CAPTION_HEIGHT, max(canvas.shape[1], _SHOWN_SIDE * 2 // 3), 3), np.uint8)
    sheet[2 * _CAPTION_HEIGHT :, : canvas.shape[1]] = canvas
    for row, words in enumerate(lines):
        left = 0
        for text, colour in words:
            ink = render_text(" ".join(text.split()), _CAPTION_HEIGHT)
            write(sheet, ink, left, row * _CAPTION_HEIGHT, colour)
            left += ink.shape[1] + _CAPTION_HEIGHT // 2
    return sheet
