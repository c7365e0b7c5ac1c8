"""Reading photos, rasters, slides and video."""

from motes.io.images import count_pages, find_images, image_size, open_image
from motes.io.reader import Georeference, ImageReader, Pixels, Window

__all__ = ["Georeference", "ImageReader", "Pixels", "Window", "count_pages", "find_images", "image_size", "open_image"]
