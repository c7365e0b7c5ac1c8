"""Reading photos, rasters and video."""

from functools import partial

from motes.utils.exports import load_export

_EXPORTS = {
    "VideoWriter": "video",
    "Window": "reader",
    "frame_times": "video",
    "open_image": "images",
    "read_frames": "video",
}
__getattr__ = partial(load_export, __name__, _EXPORTS)
