"""The HTTP server behind `motes serve`."""

from functools import partial

from motes.utils.exports import load_export

_EXPORTS = {"Limits": "settings", "create_app": "app"}
__getattr__ = partial(load_export, __name__, _EXPORTS)
