"""Boxes drawn on images."""
