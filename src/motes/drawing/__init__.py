"""Detections drawn on images and video."""

from motes.drawing.boxes import class_colour, draw
from motes.drawing.images import save_drawing

__all__ = ["class_colour", "draw", "save_drawing"]
