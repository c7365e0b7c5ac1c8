"""Photos: files that decode in one piece."""

import threading
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from motes.data.arrays import crop, resize
from motes.data.picture import Picture, Pixels, Window
from motes.errors import ImageError


class Photo(Picture):
    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path
        self._lock = threading.Lock()
        self._pixels: Pixels | None = None
        try:
            with Image.open(path) as image:
                self.width, self.height = image.size[:: -1 if image.getexif().get(0x0112, 1) > 4 else 1]
                self._mode = image.mode if image.mode in ("L", "I;16") else "RGB"
        except (OSError, Image.DecompressionBombError) as error:
            raise ImageError(f"{path}: {error}") from error
        self.bands = 3 if self._mode == "RGB" else 1
        self.dtype = np.dtype(np.uint16 if self._mode == "I;16" else np.uint8)
        self.full_scale = float(np.iinfo(self.dtype).max)

    def read(self, window: Window | None = None, size: tuple[int, int] | None = None) -> Pixels:
        with self._lock:
            if self._pixels is None:
                try:
                    with Image.open(self._path) as image:
                        self._pixels = Pixels(
                            np.atleast_3d(np.array(ImageOps.exif_transpose(image).convert(self._mode)))
                        )
                except OSError as error:
                    raise ImageError(f"{self.name}: {error}") from error
            pixels = self._pixels
        return resize(crop(pixels, window), size)

    def close(self) -> None:
        self._pixels = None
