"""Backbones that several detectors share."""
