"""Boxes, IoU and NMS. Coordinates are continuous pixels: a width is x2 - x1."""

from motes.geometry.nms import nms
from motes.geometry.oriented import polygon_iou

__all__ = ["nms", "polygon_iou"]
