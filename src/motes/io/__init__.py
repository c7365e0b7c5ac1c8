"""Reading photos, rasters, slides and video."""

from motes.io.images import count_pages, find_images, image_size, open_image
from motes.io.reader import Georeference, ImageReader, Pixels, Window
from motes.io.video import VideoWriter, frame_times, read_frames

__all__ = [
    "Georeference",
    "ImageReader",
    "Pixels",
    "VideoWriter",
    "Window",
    "count_pages",
    "find_images",
    "frame_times",
    "image_size",
    "open_image",
    "read_frames",
]
