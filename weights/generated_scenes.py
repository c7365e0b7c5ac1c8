"""Generated scenes for pretraining: shapes of many sizes, outlines, textures and densities, among unlabelled clutter.

The open datasets hold few kinds of object. These scenes teach the box head and the objectness score what an object of
any other kind may look like.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

SIDE = 384
SHAPES = ("ellipse", "ring", "rectangle", "star", "blob", "rod")
_SUBPIXEL_BITS = 4


def write_scenes(folder: Path, photos: Sequence[Path], count: int, seed: int = 0) -> None:
    """Write `count` images and a COCO label file to `folder`. Textures are cut from `photos`."""
    random = np.random.default_rng(seed)
    textures = [cv2.imread(str(photos[index])) for index in random.permutation(len(photos))[:400]]
    folder.mkdir(parents=True, exist_ok=True)
    images, annotations = [], []
    for index in range(count):
        pixels, objects = _scene(random, textures)
        cv2.imwrite(str(folder / f"{index:05}.jpg"), pixels, [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(60, 96))])
        images.append({"id": index, "file_name": f"{index:05}.jpg", "width": SIDE, "height": SIDE})
        for shape, box in objects:
            annotations.append({"id": len(annotations) + 1, "image_id": index, "category_id": shape + 1, "bbox": box})
    categories = [{"id": index + 1, "name": name} for index, name in enumerate(SHAPES)]
    labels = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "labels.json").write_text(json.dumps(labels))


def _scene(random: np.random.Generator, textures: Sequence[np.ndarray]) -> tuple[np.ndarray, list[tuple[int, list]]]:
    """An image (SIDE, SIDE, 3), and the shape and COCO box of each object in it."""
    pixels = _texture(random, textures)
    for _ in range(random.integers(10) * (random.random() < 0.4)):  # Lines that cross the image are not objects.
        start, end = random.integers(-SIDE // 2, 3 * SIDE // 2, (2, 2)).tolist()
        cv2.line(pixels, start, end, random.uniform(0, 255, 3).tolist(), int(random.integers(1, 14)))
    usual_size, size_spread = np.exp(random.uniform(np.log(6), np.log(70))), random.uniform(0.05, 0.8)
    count = int(np.clip(np.exp(random.uniform(-3.5, -0.3)) * (SIDE / usual_size) ** 2, 3, 90))
    sizes = np.sort((usual_size * np.exp(random.normal(0, size_spread, count))).clip(4, 170))[::-1]
    kinds = [(int(random.integers(len(SHAPES))), _texture(random, textures)) for _ in range(random.integers(1, 4))]
    light, relief, opacity = random.normal(size=2), random.uniform(0, 60), random.uniform(0.35, 1.3)
    taken, objects = np.zeros((SIDE, SIDE), bool), []
    centre, clustered = random.uniform(0, SIDE, 2), random.uniform(0, 0.9)
    for size in sizes:
        shape, texture = kinds[random.integers(len(kinds))]
        near = centre + random.normal(0, size, 2)
        centre = near.clip(0, SIDE) if random.random() < clustered else random.uniform(0, SIDE, 2)
        outline = _outline(random, SHAPES[shape]) * size / 2 + centre
        low, high = outline.min(0).clip(0, SIDE), outline.max(0).clip(0, SIDE)
        (left, top), (right, bottom) = np.floor(low).astype(int), np.ceil(high).astype(int)
        window = np.s_[top:bottom, left:right]
        if (high - low).min() < 2 or taken[window].mean() > 0.25:
            continue
        mask = _mask(outline - (left, top), taken[window].shape)
        if SHAPES[shape] == "ring":
            mask -= _mask((outline - centre) * random.uniform(0.5, 0.8) + centre - (left, top), mask.shape)
        taken[window] |= mask > 0.5
        rows, columns = np.ogrid[window]
        shading = relief * (light[0] * (columns - centre[0]) + light[1] * (rows - centre[1])) / size
        surface = texture[window] + (shading + random.normal(0, 12))[..., None]
        change = (surface - pixels[window]) * mask[..., None] * min(opacity, 1)
        change *= max(1, 14 * mask.mean() / (np.abs(change).mean() + 0.1))  # No object is invisible.
        pixels[window] += change
        objects.append((shape, [*low.round(1).tolist(), *(high - low).round(1).tolist()]))
    pixels = cv2.GaussianBlur(pixels, (0, 0), random.uniform(0.2, 1.1))
    pixels += random.standard_normal((SIDE, SIDE, 1), np.float32) * random.uniform(0, 3.5) ** 2
    if random.random() < 0.35:
        pixels = pixels.mean(2, keepdims=True).repeat(3, 2)
    return pixels.clip(0, 255).astype(np.uint8), objects


def _texture(random: np.random.Generator, photos: Sequence[np.ndarray]) -> np.ndarray:
    """(SIDE, SIDE, 3) floats: part of a photo, enlarged until its objects are not whole, mixed with coloured noise."""
    photo, side = photos[random.integers(len(photos))], int(random.integers(24, 96))
    top, left = (random.integers(length - side) for length in photo.shape[:2])
    pixels = cv2.resize(photo[top : top + side, left : left + side], (SIDE, SIDE)).astype(np.float32)
    pixels += (random.uniform(0, 255) + random.normal(0, 40, 3) - pixels).astype(np.float32) * random.uniform(0, 1)
    for cells in random.choice([4, 12, 40, 100, 200], 2, replace=False):
        noise = random.standard_normal((cells, cells), np.float32) * random.uniform(0, 4.5) ** 2
        pixels += cv2.resize(noise, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)[..., None]
    return pixels


def _outline(random: np.random.Generator, shape: str) -> np.ndarray:
    """(N, 2) points around the origin, at a distance of about 1."""
    corners = {"rectangle": 4, "star": 2 * int(random.integers(3, 7))}.get(shape, 32)
    angles, radii = (np.arange(corners) + 0.5) * 2 * np.pi / corners, np.ones(corners)
    if shape == "star":
        radii[::2] = random.uniform(0.2, 0.6)
    for waves in range(2, 6) if shape == "blob" else ():
        radii += random.uniform(0, 0.5) / waves * np.cos(waves * angles + random.uniform(0, 2 * np.pi))
    stretch = random.uniform(1.7, 2.5) if shape == "rod" else 1 + 0.5 * random.random() ** 2
    points = (np.cos(angles) * stretch + 1j * np.sin(angles) / stretch) * radii
    points *= np.exp(2j * np.pi * random.random())
    return np.column_stack([points.real, points.imag])


def _mask(outline: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The fraction of each pixel that lies inside the outline."""
    mask = np.zeros(shape, np.uint8)
    cv2.fillPoly(
        mask, [((outline - 0.5) * 2**_SUBPIXEL_BITS).round().astype(np.int32)], 255, cv2.LINE_AA, _SUBPIXEL_BITS
    )
    return mask.astype(np.float32) / 255
