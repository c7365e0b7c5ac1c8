"""Boxes, their overlap and suppression. Coordinates are continuous pixels: a width is x2 - x1."""
