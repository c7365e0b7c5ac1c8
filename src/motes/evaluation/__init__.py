"""Scoring detections against labels."""

from functools import partial

from motes.utils.exports import load_export

_EXPORTS = {"PROTOCOLS": "protocols"}
__getattr__ = partial(load_export, __name__, _EXPORTS)
