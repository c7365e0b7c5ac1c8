"""The shapes in a Label Studio annotation, and the controls that describe them.

Coordinates are percent of the image's width and height. A `rotation` is in degrees, clockwise about x, y, and applies
in pixels. That point is a rectangle's corner, and an ellipse's centre.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from motes.datasets.label_options import LabelOptions
from motes.datasets.parsing.builder import UNNAMED
from motes.datasets.parsing.fields import NO_FIELD
from motes.datasets.parsing.masks import connected, decode_brush, decode_png, patches
from motes.datasets.parsing.regions import polygon
from motes.datasets.parsing.tasks import Shape, ellipse, rotated

type Record = dict[str, Any]

GEOMETRY = ("x", "y", "width", "height", "rotation", "points", "radiusX", "rle", "vertices", "imageDataURL")
_SHAPE_KEYS = ("x", "points", "rle", "vertices", "imageDataURL")
_CHOICES = ("choices", "taxonomy")
_ANSWERS = (*_CHOICES, "text", "number", "rating", "datetime")
_CURVE = np.linspace(0, 1, 33)[:, None]


def regions_of(answer: Record, field: str | None, note: Callable[[str], None]) -> list[Record]:
    """A record for each shape, with its `classes`. Every control that describes a shape repeats it, under one id.

    Args:
        field: the control that holds the class. By default that is the first with labels, or else with choices.
        note: is told of each answer that is not used.
    """
    results = [{"score": answer.get("score")} | x | (x.get("value") or {}) for x in answer.get("result") or ()]
    found: dict[str, list[Record]] = {}
    for result in filter(_has_shape, results):
        found.setdefault(str([result.get(name) for name in ("id", *GEOMETRY)]), []).append(result)
    by_id, whole = {own[0].get("id"): own for own in found.values()}, []
    for result in (result for result in results if not _has_shape(result)):
        if result.get("id") is not None and result["id"] in by_id:
            by_id[result["id"]].append(result)
        elif _classes(result) is not None and not any(name in result for name in _ANSWERS):
            raise ValueError(f"a region of the type {result.get('type') or result.get('from_name')} is not read")
        else:
            whole.append(result)
    if len({str([own[0].get("to_name"), own[0].get("item_index")]) for own in found.values()}) > 1:
        raise ValueError("it has regions on several images: make a task for each image")
    for result in (result for result in whole if not field or result.get("from_name") != field):
        note(f"{result.get('from_name') or result.get('type')!r} describes no region")
    regions = []
    for repeats in found.values():
        if field == NO_FIELD:
            regions.append(repeats[0] | {"classes": None})
            continue
        if field:
            chosen = [x for x in (*repeats, *whole) if x.get("from_name") == field and _answer(x)][:1]
            if not chosen:
                offered = ", ".join(sorted({str(x.get("from_name")) for x in (*repeats, *whole)}))
                raise ValueError(f"a region has no answer to {field!r}, but only to {offered}")
        else:
            labelled = [x for x in repeats if _classes(x)] or [x for x in repeats if any(map(x.get, _CHOICES))]
            if not labelled and (name := next((x.get("from_name") for x in whole if any(map(x.get, _CHOICES))), None)):
                how = f'pass `label_field="{name}"`, or `label_field="{NO_FIELD}"` if all objects are of one class'
                raise ValueError(f"a region has no label, but its image has a choice: {how}")
            control = next(iter(labelled), repeats[0]).get("from_name")
            chosen = [x for x in repeats if x.get("from_name") == control and (x in labelled or not labelled)]
        for other in (x for x in repeats if x not in chosen and _answer(x)):
            note(f"{other.get('from_name')!r} gives the classes only if `label_field` names it")
        for own in chosen:
            classes = _answer(own) if field or not _classes(own) else _classes(own)
            regions.append(repeats[0] | own | {"classes": classes if classes or _classes(own) is not None else None})
    return regions


def _has_shape(result: Record) -> bool:
    return any(name in result for name in _SHAPE_KEYS)


def _classes(region: Record) -> list[Any] | None:
    return next((value for name, value in region.items() if name.endswith("labels") and isinstance(value, list)), None)


def _answer(region: Record) -> list[Any]:
    """What a control says. A taxonomy gives the path to each choice, of which the last step is taken."""
    value = next((region[name] for name in _ANSWERS if region.get(name) is not None), _classes(region) or [])
    return [x[-1] if isinstance(x, list) else x for x in (value if isinstance(value, list) else [value])]


def shapes_of(region: Record, width: int, height: int, options: LabelOptions) -> list[Shape]:
    """One shape, or one for each separate patch of a mask. A region with several classes gets them all, joined by +."""
    if (classes := region["classes"]) is not None and not (classes and str(classes[0]).strip()):
        raise ValueError("a region has no label")
    label = "+".join(sorted(str(name).strip() for name in classes)) if classes else UNNAMED
    score = None if region.get("score") is None else float(region["score"])
    if "rle" in region or "imageDataURL" in region:
        mask = decode_brush(region["rle"], width, height) if "rle" in region else decode_png(region["imageDataURL"])
        if mask.shape != (height, width):
            raise ValueError(f"the mask is not of {width} x {height} pixels")
        found = [(kind, points) for kind, points, _ in patches(connected(mask), bool(options.oriented))]
    else:
        found = [_geometry(region, width / 100, height / 100)]
    return [Shape(label, kind, points, score, region.get("uncertainty")) for kind, points in found]


def _geometry(region: Record, across: float, down: float) -> tuple[str, list[float]]:
    def in_pixels(points: Any) -> list[float]:
        return [value for x, y in points for value in (float(x) * across, float(y) * down)]

    if "points" in region:
        return "outline", polygon(in_pixels(region["points"]))
    if "vertices" in region:
        if len(vertices := region["vertices"]) == 1:
            return "points", in_pixels([(vertices[0]["x"], vertices[0]["y"])])
        return ("outline", polygon(in_pixels(_path(vertices)))) if region.get("closed") else ("vector that is open", [])
    x, y = in_pixels([(region["x"], region["y"])])
    degrees = float(region.get("rotation") or 0)
    if "radiusX" in region:
        radius_x, radius_y = in_pixels([(region["radiusX"], region["radiusY"])])
        return "outline", ellipse((x, y), radius_x, radius_y, degrees)
    if "height" not in region and "rectanglelabels" not in region:
        return "points", [x, y]
    w, h = in_pixels([(region["width"], region["height"])])
    if degrees % 360:
        return "outline", rotated([(0, 0), (w, 0), (w, h), (0, h)], (x, y), degrees)
    return "box", [x, y, x + w, y + h]


def _path(vertices: list[Record]) -> list[list[float]]:
    """Points along a closed path. A Bezier vertex has a control point for the curve before it, and one for after."""

    def point(vertex: Record, control: str = "") -> np.ndarray:
        own = (vertex.get("isBezier") and vertex.get(control)) or vertex
        return np.array([own["x"], own["y"]], float)

    path = []
    by_id = {vertex["id"]: vertex for vertex in vertices if "id" in vertex}
    for before, end in zip([vertices[-1], *vertices], vertices, strict=False):
        start = by_id.get(end.get("prevPointId"), before)
        if start.get("isBezier") or end.get("isBezier"):
            controls, t = [point(start), point(start, "controlPoint2"), point(end, "controlPoint1"), point(end)], _CURVE
            path += (np.hstack([(1 - t) ** 3, 3 * (1 - t) ** 2 * t, 3 * (1 - t) * t**2, t**3]) @ controls).tolist()
        else:
            path.append(point(end).tolist())
    return path
