"""Made-up aerial scenes with known objects, for the demo and for trying things out without data."""

import json
from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np

from motes.utils.files import atomic, write_text

CLASSES = ("sheep", "car", "bush")
# For each class, the least width and length, and the limits that they stay below.
_SIDES = np.array([((5, 7), (8, 11)), ((6, 12), (9, 19)), ((9, 9), (17, 17))])
_SPACING = 24


def make_scene(seed: int, size: tuple[int, int] = (384, 256)) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A field with tracks, stones and objects of 5 to 18 px: RGB pixels (H, W, 3), boxes (N, 4) and labels (N,)."""
    random = np.random.default_rng(seed)
    width, height = size
    patches = cv2.resize(random.normal(0, 14, (6, 8, 3)), size, interpolation=cv2.INTER_CUBIC)
    pixels = (patches + random.uniform((90, 115, 60), (135, 145, 90))).clip(0, 255).astype(np.uint8)
    for start, end in random.integers(-50, (width + 50, height + 50), (2, 2, 2)).tolist():
        cv2.line(pixels, start, end, (150, 135, 105), int(random.integers(3, 9)), cv2.LINE_AA)
    for centre in random.integers(0, size, (width * height // 3000, 2)).tolist():
        cv2.circle(pixels, centre, 1, (190, 190, 180), -1, cv2.LINE_AA)

    columns, rows = width // _SPACING, height // _SPACING
    cells = random.permutation(columns * rows)[: columns * rows // 5]
    labels = random.integers(len(CLASSES), size=len(cells))
    boxes = np.zeros((len(cells), 4))
    for box, cell, label in zip(boxes, cells, labels, strict=True):
        sides = random.permutation(random.integers(*_SIDES[label]))
        corner = np.array([cell % columns, cell // columns]) * _SPACING + random.integers(0, _SPACING - sides)
        box[:] = *corner, *(corner + sides)
        _paint(pixels[corner[1] : corner[1] + sides[1], corner[0] : corner[0] + sides[0]], CLASSES[label], random)
    noisy = cv2.GaussianBlur(pixels, (3, 3), 0.6) + random.normal(0, 5, pixels.shape)
    return noisy.clip(0, 255).astype(np.uint8), boxes, labels


def _paint(patch: np.ndarray, kind: str, random: np.random.Generator) -> None:
    y, x = np.meshgrid(*((np.arange(side) + 0.5) / side * 2 - 1 for side in patch.shape[:2]), indexing="ij")
    if kind == "car":
        patch[:] = random.permutation([random.integers(170, 250), random.integers(20, 90), random.integers(20, 90)])
        along = y if patch.shape[0] > patch.shape[1] else x
        patch[np.abs(along - 0.35) < 0.15] = 30
    else:
        patch[x * x + y * y <= 1] = (235, 230, 220) if kind == "sheep" else (35, random.integers(60, 90), 30)


def write_scenes(folder: Path, counts: Mapping[str, int], class_ids: tuple[int, ...] = (1, 2, 3)) -> None:
    """A COCO dataset with so many scenes in each split."""
    seed = 0
    for split, count in counts.items():
        images: list[dict[str, object]] = []
        annotations: list[dict[str, object]] = []
        for image_id in range(1, count + 1):
            pixels, boxes, labels = make_scene(seed := seed + 1)
            name = f"scene-{seed:03}.png"
            with atomic(folder / split / name) as scratch:
                scratch.write_bytes(cv2.imencode(".png", pixels[..., ::-1])[1].tobytes())
            images.append({"id": image_id, "file_name": name, "width": pixels.shape[1], "height": pixels.shape[0]})
            for (x1, y1, x2, y2), label in zip(boxes.tolist(), labels.tolist(), strict=True):
                record = {"image_id": image_id, "category_id": class_ids[label], "bbox": [x1, y1, x2 - x1, y2 - y1]}
                annotations.append({"id": len(annotations) + 1, **record, "area": (x2 - x1) * (y2 - y1), "iscrowd": 0})
        categories = [{"id": number, "name": name} for number, name in zip(class_ids, CLASSES, strict=True)]
        content = {"images": images, "annotations": annotations, "categories": categories}
        write_text(folder / "annotations" / f"instances_{split}.json", json.dumps(content))
