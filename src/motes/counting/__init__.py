"""Counts by image, zone and line."""
